"""One task for each resource, which reconciles it whenever anything about it may have changed."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping

from par_operator.cluster import Cluster
from par_operator.resource import Problem, Resource
from par_wire.backoff import backoff

Reconciler = Callable[[Resource], Awaitable[str]]

# Not every kind of child is watched, so this is how soon a stray change to one is undone.
_RESYNC = 120.0
_FIRST_RETRY = 2.0
_DEBOUNCE = 0.2
log = logging.getLogger("par")


class Loops:
    def __init__(self, cluster: Cluster, reconcilers: Mapping[str, Reconciler]) -> None:
        self._cluster = cluster
        self._reconcilers = reconcilers
        self._loops: dict[tuple[str, str], tuple[asyncio.Task[None], asyncio.Event]] = {}

    def start(self, kind: str, name: str) -> None:
        if (kind, name) not in self._loops:
            due = asyncio.Event()
            self._loops[kind, name] = asyncio.create_task(self._run(kind, name, due)), due
        self.wake(kind, name)

    def wake(self, kind: str, name: str | None = None) -> None:
        """Have this resource reconciled soon; with no name, all resources of that kind."""
        for (its_kind, its_name), (_, due) in self._loops.items():
            if its_kind == kind and name in (None, its_name):
                due.set()

    def drop(self, kind: str, name: str) -> None:
        if loop := self._loops.pop((kind, name), None):
            loop[0].cancel()

    async def _run(self, kind: str, name: str, due: asyncio.Event) -> None:
        failures = 0
        while True:
            due.clear()
            try:
                is_settled = await self._reconcile(kind, name)
            except Exception:
                log.exception("The %s %s could not be reconciled", kind, name)
                is_settled = False
            pause = _RESYNC if is_settled else backoff(_FIRST_RETRY, failures, _RESYNC)
            failures = 0 if is_settled else failures + 1
            await asyncio.sleep(_DEBOUNCE)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(due.wait(), pause)

    async def _reconcile(self, kind: str, name: str) -> bool:
        """Reconcile once. Returns False if a retry is worthwhile even though nothing changes."""
        body = await self._cluster.get(kind, name)
        if body is None or "deletionTimestamp" in body["metadata"]:
            return True
        resource, is_settled = Resource(body), True
        try:
            resource.report("Ready", True, "Ready", await self._reconcilers[kind](resource))
        except Problem as problem:
            resource.report("Ready", False, problem.reason, str(problem))
            is_settled = not problem.retry
        resource.status["observedGeneration"] = body["metadata"]["generation"]
        await self._cluster.save(resource)
        return is_settled
