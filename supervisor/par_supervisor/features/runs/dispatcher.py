"""Starts queued runs: oldest first, a bounded number per agent, one at a time in each lane."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.old_versions import OldVersions
from par_supervisor.agents.states import State
from par_supervisor.api.dependencies import Services
from par_supervisor.core.handover import Part
from par_supervisor.core.tasks import Tasks
from par_supervisor.features.runs import endings
from par_supervisor.features.runs.attempt import Attempt
from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.eviction import ensure_stopped
from par_supervisor.features.runs.failures import stopped_by
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.model import UNDER_WAY, RunState, refusal_of
from par_supervisor.features.runs.queries import Queries
from par_supervisor.workers.reasons import Reason
from par_wire.backoff import backoff

# The wait after a worker or the disk has turned a run away. It doubles each time in a row.
_FIRST_REST, _LONGEST_REST = 0.25, 10.0
_LAST_WRITES = 3.0
log = logging.getLogger("par")


class Dispatcher:
    """The store is the only queue. This holds just the attempts under way."""

    def __init__(self, services: Services, journal: Journal, queries: Queries) -> None:
        self.by_key: dict[str, Attempt] = {}
        self.open = False
        self._services = services
        self._fleet = services.fleet
        self._old = OldVersions(services.fleet)
        self._journal = journal
        self._queries = queries
        self._settings = services.settings
        self._attempts: dict[str, dict[int, Attempt]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._times_turned_away: dict[int, int] = {}  # By run, since its state last changed.
        self._taken_over: set[int] = set()
        self._tasks = Tasks()
        self._evictions = Tasks()
        self.closing = False
        self._paused = False  # For a reload.
        services.fleet.listeners.append(self._agent_changed)
        services.access.listeners.append(lambda: self._end_pauses(self.by_key.values()))
        journal.on_commit.append(self._runs_changed)

    async def start(self) -> None:
        resuming = set()
        if (
            self._queries.agents_with(*UNDER_WAY) and not self._taken_over
        ):  # It reads every manifest.
            stored = self._fleet.store.agents()
            resuming = {r.name for r in stored if r.package.manifest.resume == "auto"}
        await self._journal.write_with_retry(
            partial(
                endings.recover,
                resuming=resuming,
                settings=self._settings,
                taken_over=self._taken_over,
            )
        )
        self.open = True
        self._dispatch_all()

    def part(self) -> Part:
        """An attempt moves with its connection. One that no worker has is still in the queue."""

        def unsettled() -> str | None:
            moving = all(attempt.can_move() for attempt in self.by_key.values())
            return None if moving and not self._journal.held_back else "a run"

        def pause(paused: bool) -> None:
            self._paused = paused
            self._dispatch_all()

        def load(saved: list[dict[str, Any]]) -> None:
            for each in saved:
                row = self._queries.by_seq(each["seq"])
                self._begin(row, self._fleet.agents[row["agent"]], each)
                self._taken_over.add(each["seq"])

        def release() -> None:
            self.open, self.closing = False, True
            for attempt in self.by_key.values():
                attempt.stop(endings.Suspended())

        return Part(
            busy=lambda: "the end of a cancelled run" if self._evictions else None,
            pause=pause,
            unsettled=unsettled,
            save=lambda: list(filter(None, (it.save() for it in self.by_key.values()))),
            load=load,
            release=release,
        )

    def stop(self) -> None:
        """Runs that work get the drain's time to finish. The others would only hold it up."""
        self.open, self.closing = False, True
        self._evictions.cancel()
        for attempt in self.by_key.values():
            if attempt.paused or not attempt.begun:
                attempt.stop(stopped_by(Reason.SHUTDOWN, attempt.agent.name))

    async def settled(self) -> None:
        await self._tasks.wait()

    async def close(self) -> None:
        """Wait briefly for the last outcomes to be stored. A full disk may not take them."""
        await asyncio.wait([asyncio.create_task(self.settled())], timeout=_LAST_WRITES)
        if unstored := [attempt.row["id"] for attempt in self.by_key.values() if attempt.begun]:
            log.error(
                "The results of these runs could not be stored, and are lost: %s. The next start "
                "finds them interrupted. Free some disk space, then resume those that are safe "
                "to repeat.",
                ", ".join(unstored),
            )
        await self._tasks.close()
        await self._evictions.close()

    def _agent_changed(self, agent: ManagedAgent) -> None:
        if agent.name not in self._fleet.agents:
            forget = partial(endings.forget_agent, agent=agent.name)
            self._tasks.start(self._journal.write_with_retry(forget, large=True))
        else:
            self._end_pauses(self._attempts.get(agent.name, {}).values())
            self._dispatch(agent.name)

    def _end_pauses(self, attempts: Iterable[Attempt]) -> None:
        """A paused run holds its worker. It ends if that is being stopped, or it can't go on."""
        for attempt in attempts:
            if not attempt.paused or attempt.worker is None:
                continue
            if self.closing or attempt.worker.stop_by < math.inf:
                reason = Reason.SHUTDOWN if self.closing else attempt.worker.reason
                attempt.stop(stopped_by(reason, attempt.agent.name))
            elif refusal := refusal_of(attempt.row, self._services.access.policy):
                attempt.stop(endings.Cancelled(refusal))

    def _runs_changed(self, changes: Changes) -> None:
        for seq, name, state in changes.moves:
            self._times_turned_away.pop(seq, None)
            if attempt := self._attempts.get(name, {}).get(seq):
                attempt.paused = state is RunState.PAUSED
                if state is RunState.RUNNING:
                    attempt.resumed.set()
                elif state is RunState.CANCELLED:
                    attempt.stop(endings.Cancelled())
                elif attempt.paused:
                    attempt.resumed.clear()
                    self._end_pauses([attempt])
        for name in {n for _, n, state in changes.moves if state is not RunState.RUNNING}:
            self._dispatch(name)

    def _dispatch_all(self) -> None:
        for name in self._queries.agents_with(RunState.QUEUED):
            self._dispatch(name)

    def _begin(self, row: Any, agent: ManagedAgent, saved: dict[str, Any] | None = None) -> None:
        attempt = Attempt(
            row, agent, self._services, self._journal, self._queries, self._old, saved
        )
        self.by_key[attempt.key] = attempt
        self._attempts.setdefault(agent.name, {})[attempt.seq] = attempt
        self._tasks.start(self._carry_out(attempt))

    def _dispatch(self, name: str) -> None:
        """Start as many of the agent's queued runs as it has room for."""
        agent = self._fleet.agents.get(name)
        if self._paused or not self.open:
            return
        if agent is None or agent.state not in (State.RUNNING, State.IDLE):
            return
        attempts = self._attempts.get(name, {})
        most = self._settings.max_concurrent_runs * agent.revision.manifest.replicas
        room = most - sum(not attempt.paused for attempt in attempts.values())
        # Paused runs are calls in flight too, and must not crowd out the direct ones.
        room = min(room, max(1, self._settings.max_in_flight // 2) - len(attempts))
        if room <= 0:
            return
        busy_lanes = {attempt.row["lane"] for attempt in attempts.values()} - {""}
        starting = sum(not attempt.begun for attempt in attempts.values())
        rows = [
            row
            for row in self._queries.next_in_lanes(name, room + starting)
            if row["seq"] not in attempts and row["lane"] not in busy_lanes
        ]
        now = time.time()
        due = sorted((row for row in rows if row["not_before"] <= now), key=lambda row: row["seq"])
        for row in due[:room]:
            self._begin(row, agent)
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if later := [row["not_before"] - now for row in rows if row["not_before"] > now]:
            loop = asyncio.get_running_loop()
            self._timers[name] = loop.call_later(max(min(later), 0.005), self._dispatch, name)

    async def _carry_out(self, attempt: Attempt) -> None:
        try:
            await attempt.finish()
            if self.closing:
                return
            if not attempt.begun:
                await self._put_back(attempt)
            elif not attempt.over.is_set():
                # Its lane and its place stay taken until then.
                attempt.paused = False
                stopping = ensure_stopped(attempt, self._fleet, self._settings)
                await asyncio.wait([self._evictions.start(stopping)])
        finally:
            attempt.resumed.set()
            name = attempt.agent.name
            del self.by_key[attempt.key], self._attempts[name][attempt.seq]
            if not self._attempts[name]:
                del self._attempts[name]
            self._dispatch(name)

    async def _put_back(self, attempt: Attempt) -> None:
        """No handler saw the run, so it is still queued. Wait, or end it if it can never begin."""
        catalogue, export = attempt.agent.catalogue, attempt.row["export"]
        state, error = RunState.CANCELLED, refusal_of(attempt.row, self._services.access.policy)
        if error is None and attempt.lost_version:
            state, error = RunState.FAILED, attempt.lost_version
        elif error is None and export not in catalogue.declared and not attempt.row["digest"]:
            state, error = RunState.FAILED, catalogue.unknown(export)
        if error is not None:
            await self._journal.write_with_retry(
                lambda changes: changes.move(attempt.seq, state, error)
            )
        elif not attempt.stopped.is_set():
            times = self._times_turned_away.get(attempt.seq, 0)
            self._times_turned_away[attempt.seq] = times + 1
            with contextlib.suppress(TimeoutError):  # A cancel or a shutdown ends the wait.
                rest = backoff(_FIRST_REST, times, _LONGEST_REST)
                await asyncio.wait_for(attempt.stopped.wait(), rest)
