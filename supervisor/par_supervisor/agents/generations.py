"""The generations that take one agent's calls: its main one, and its canary's."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from par_supervisor.agents.generation import Generation, Owner
from par_supervisor.store.revision import Revision
from par_supervisor.workers.reasons import Reason
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError


class Generations:
    def __init__(self, owner: Owner, make: Callable[[Revision], Generation]) -> None:
        self.all: list[Generation] = []  # The main one is first.
        self._owner = owner
        self._make = make

    @property
    def main(self) -> Generation | None:
        return self.all[0] if self.all else None

    @property
    def workers(self) -> list[Worker]:
        return [worker for each in self.all for worker in each.workers]

    def serve(
        self, revisions: Sequence[Revision], percent: int, started: Sequence[Generation] = ()
    ) -> None:
        """Route to a generation of each revision's package, and retire all others.

        One that has just been `started` is preferred, then one that serves. Else a new one starts
        in the background. The second revision, if there is one, gets `percent` of the calls.
        """
        before = self.all
        ready = {each.revision.package.digest: each for each in (*before, *started)}
        self.all = [ready.get(each.package.digest) or self._make(each) for each in revisions]
        self.route(percent)
        for each in (*before, *started):
            if each not in self.all:
                each.retire(each.call_drain, Reason.UPGRADE)
        for each in self.all:
            if each not in before:
                each.keep()

    def route(self, percent: int) -> None:
        canary = self.all[1].slots if len(self.all) > 1 else []
        self._owner.router.update(self.all[0].slots if self.all else [], canary, percent)

    def retire(self, seconds: float | None, reason: Reason) -> None:
        """With no `seconds`, each call gets its own timeout."""
        before, self.all = self.all, []
        self.route(0)
        for each in before:
            each.retire(each.call_drain if seconds is None else seconds, reason)

    async def wait_until_idle(self, timeout: float) -> None:
        """The workers are asked, since other agents' calls don't pass through the supervisor."""
        idle_for = 0.0
        while idle_for < timeout:
            await asyncio.sleep(timeout - idle_for)
            idle_for, asked = 0.0, self.workers
            with contextlib.suppress(AgentError):
                replies = {worker: await worker.control.ping() for worker in asked}
                on_old_workers = sum(len(w.client.calls) for w in self._owner.retirement.workers)
                slots = [slot for each in self.all for slot in each.slots]
                if self._owner.router.in_flight == on_old_workers and asked == slots:
                    quiet = (w.client.idle_for(reply.idle_for) for w, reply in replies.items())
                    idle_for = max(0.0, min(quiet))
