"""One attempt at a run: sends it to a worker, and stores how it ended."""

import asyncio
import contextlib
import json
import math
import secrets
import socket
from collections.abc import Awaitable, Coroutine, Iterator
from functools import partial
from typing import Any

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.old_versions import CannotStart, OldVersions
from par_supervisor.api.dependencies import Services
from par_supervisor.bodies import LARGE
from par_supervisor.bodies.json_text import repaired
from par_supervisor.bodies.memory import BODY_MEMORY
from par_supervisor.bodies.offload import offload
from par_supervisor.bodies.transfer import read_result
from par_supervisor.core.handover import Descriptor
from par_supervisor.features.runs import endings
from par_supervisor.features.runs.beginning import mark_running
from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.failures import WorkerLost, outcome_of
from par_supervisor.features.runs.items import Items
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.model import check_still_allowed
from par_supervisor.features.runs.queries import Queries
from par_supervisor.gateway.observed import ObservedCall
from par_supervisor.workers.client import WholeBody
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError, result_too_large, worker_died
from par_wire.headers import RUN, call_lines
from par_wire.http.upstream_connection import Broken, NotSent, UpstreamConnection, UpstreamRequest
from par_wire.messages import AttemptFacts
from par_wire.tickets import Caller

# How long a reply may still arrive after the link to its worker has closed.
_REPLY_GRACE = 0.5
_SAVED = ("seq", "key", "begun", "paused", "durable", "_input_size")


class Attempt:
    def __init__(
        self,
        row: Any,
        agent: ManagedAgent,
        services: Services,
        journal: Journal,
        queries: Queries,
        old_versions: OldVersions,
        saved: dict[str, Any] | None = None,
    ) -> None:
        """With `saved`, it goes on with an attempt that an earlier supervisor began."""
        self.seq: int = row["seq"]
        self.key = secrets.token_hex(16)
        self.agent = agent
        self.worker: Worker | None = None
        self.begun = False
        self.paused = False
        self.durable = False
        self.resumed = asyncio.Event()
        self.stopped = asyncio.Event()
        # Set once the handler and its threads are known to be over.
        self.over = asyncio.Event()
        self.items = Items(journal, self.seq)
        self.row = row
        self._policy = services.access.policy
        self._journal = journal
        self._queries = queries
        self._old_versions = old_versions
        self._settings = services.settings
        self._input_size = 0
        # A run is on disk, so it waits for room however long that takes.
        self._lease = BODY_MEMORY.lease(row["principal"], agent.name, patience=math.inf)
        self._imposed: endings.Outcome | None = None
        self._request: UpstreamRequest | None = None
        self._call = asyncio.create_task(self._send() if saved is None else self._load(saved))

    def can_move(self) -> bool:
        """Whether a reload may pass it on now, or drop it since no worker has it."""
        if self.worker is None or self._call.done():
            return not self.begun
        return self._imposed is None and self._descriptor() is not None

    def save(self) -> dict[str, Any] | None:
        if self.worker is None or self._call.done() or (descriptor := self._descriptor()) is None:
            return None
        facts = {name: getattr(self, name) for name in _SAVED}
        return facts | {"mark": self.worker.spec.mark, "socket": Descriptor(descriptor)}

    def _descriptor(self) -> int | None:
        connection = self._request and self._request.sent_on
        return connection.waiting_descriptor() if connection else None

    def _load(self, saved: dict[str, Any]) -> Coroutine[Any, Any, bytes]:
        vars(self).update({name: saved[name] for name in _SAVED})
        self.worker = self.agent.shared.launcher.workers[saved["mark"]]
        if self.begun and not self.paused:
            self.resumed.set()
        return self._take_up(self.worker, socket.socket(fileno=saved["socket"]))

    def stop(self, outcome: endings.Outcome) -> None:
        """End it with this outcome, unless it has one. The worker sees the connection close."""
        if self._imposed is None:
            self._imposed = outcome
            self.stopped.set()
            self._call.cancel()

    async def begin(self) -> AttemptFacts:
        """The worker has the request, and calls the handler only if this returns."""

        def mark(changes: Changes) -> Any:
            worker = None if self._call.done() else self.worker
            row, self.durable = mark_running(changes, self.row, worker, self._policy)
            return row

        row = await self._journal.write(mark)
        self.begun = True
        number, usage = row["attempt"] + 1, json.loads(row["usage"] or "{}")
        sizes = self._input_size, row["steps"] > 0
        return AttemptFacts(row["id"], number, row["step"], usage, row["depth"], *sizes)

    @property
    def lost_version(self) -> AgentError | None:
        """Why the version on which the run began can't take it, if that is what failed."""
        error = None if self._call.cancelled() else self._call.exception()
        return error if isinstance(error, CannotStart) else None

    async def finish(self) -> None:
        """Wait for the call to end, and store its outcome."""
        with self._lease:
            try:
                await asyncio.wait([self._call])
            finally:
                self._call.cancel()
            outcome = self._outcome(await self.items.settle())
            revision = self.agent.governing((self.worker or self.agent).revision)
            resume = revision.manifest.resume == "auto"
            # Success stores the output and deletes the checkpoint.
            large = isinstance(outcome, endings.Succeeded) and (
                len(outcome.output) + self._queries.size(self.seq, "checkpoint") > LARGE
            )
            await self._journal.write_with_retry(
                lambda changes: endings.settle(changes, self.seq, outcome, resume, self._settings),
                large=large,
            )

    async def _end_if_hung(self, worker: Worker) -> None:
        """The hang check closes a hung worker's link, but a retired one waits for its runs."""
        await worker.control.closed.wait()
        await asyncio.sleep(_REPLY_GRACE)
        message = (
            "The worker stopped answering during the run. Look for blocking code in an async "
            f"handler: par-supervisor logs {self.agent.name}"
        )
        self.stop(endings.Crashed(AgentError("worker_hung", message, 502)))

    def _outcome(self, items_lost: BaseException | None) -> endings.Outcome:
        if self._call.cancelled() and self._imposed is not None:
            return self._imposed
        error = self._call.exception()
        if error is None:
            self.over.set()
            if (error := items_lost) is None:  # A stream that lacks items has not succeeded.
                return endings.Succeeded(self._call.result())
        return outcome_of(error, self.row["id"], self.agent.name, self.worker)

    async def _send(self) -> bytes:
        check_still_allowed(self.row, self._policy)  # Before it wakes the agent.
        self._input_size, slot = self._queries.size(self.seq, "input"), None
        if self.agent.catalogue.affinity:
            with self._lease:
                await self._lease.cover(self._input_size)
                body = await self._queries.load(self.seq, "input")
                slot = await self.agent.catalogue.slot_for_input(self.row["export"], body)
                del body
        with self._observed() as seen:
            agent, digest = self.agent, self.row["digest"]
            on_canary = agent.canary is not None and digest == agent.canary.package.digest
            if on_canary or digest in (None, agent.revision.package.digest):
                use, side = partial(self._exchange, seen), on_canary if digest else None
                return await agent.router.call(slot, use, seen, side)
            async with self._old_versions.worker(agent, digest) as worker:
                return await self._exchange(seen, worker)

    async def _take_up(self, worker: Worker, connection: socket.socket) -> bytes:
        self._request = UpstreamRequest(b"")
        self.agent.router.in_flight += 1
        try:
            with self._observed() as seen, worker.client.call():
                seen.worker = worker
                return await self._result(worker, worker.client.resume(self._request, connection))
        finally:
            self.agent.router.in_flight -= 1

    @contextlib.contextmanager
    def _observed(self) -> Iterator[ObservedCall]:
        route = "a2a" if self.row["source"] == "a2a" else "run"
        parent = self._queries.value(self.seq, "traceparent")
        suspended = False
        with ObservedCall(self.agent, self.row["export"], route, self.row["id"], parent) as seen:
            try:
                yield seen
            except asyncio.CancelledError:
                if not (suspended := isinstance(self._imposed, endings.Suspended)):
                    raise
                seen.status = 202  # To wait is no failure.
        if suspended:
            raise asyncio.CancelledError

    async def _load_body(self) -> WholeBody:
        """The input, then any checkpoint. Their room is freed once they are sent."""
        names = ("input", "checkpoint")
        await self._lease.cover(sum(self._queries.size(self.seq, name) for name in names))
        values = [await self._queries.load(self.seq, name) for name in names]
        return WholeBody(*values, on_sent=partial(self._lease.shrink, 0))

    async def _exchange(self, seen: ObservedCall, worker: Worker) -> bytes:
        row, body = self.row, await self._load_body()
        ticket = self.agent.tickets.issue(Caller(row["caller"], row["principal"]))
        lines = call_lines(ticket, row["id"], seen.trace, f"{RUN}: {self.key}\r\n")
        self.worker = worker
        self._request = body.request(b"POST", b"/exports/" + row["export"].encode(), lines)
        return await self._result(worker, worker.client.send_run(self._request))

    async def _result(self, worker: Worker, sent: Awaitable[UpstreamConnection]) -> bytes:
        limit = self._settings.max_body
        with worker.client.run(), contextlib.ExitStack() as stack:
            watch = asyncio.create_task(self._end_if_hung(worker))
            try:
                reply, self._request = await sent, None
                stack.callback(reply.release)
                output = await read_result(reply, limit, self._lease)
            except (Broken, NotSent):
                died = worker_died(self.agent.name)
                raise WorkerLost(died.code, died.message, died.status) from None
            except OverflowError:
                self.over.set()
                raise result_too_large(limit) from None
            finally:
                watch.cancel()
            # Still counted among the worker's runs, or a drain would end it while this is checked.
            self.over.set()
            try:
                return await offload(repaired, output) or output
            except ValueError as error:
                message = f"The result is not JSON: {error}. Return a dict, a list or a model."
                raise AgentError("bad_reply", message, 502) from None
