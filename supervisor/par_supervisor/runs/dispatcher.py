"""Starts queued runs: oldest first, a bounded number per agent, one at a time in each lane."""

import asyncio
import time
from functools import partial
from typing import Any

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.states import State
from par_supervisor.runs import endings
from par_supervisor.runs.attempt import Attempt
from par_supervisor.runs.changes import Changes
from par_supervisor.runs.eviction import see_it_stop
from par_supervisor.runs.journal import Journal
from par_supervisor.runs.model import UNDER_WAY, RunState
from par_supervisor.runs.queries import Queries
from par_supervisor.settings import Settings
from par_supervisor.tasks import Tasks
from par_worker.errors import AgentError

# After a worker turned a run away, or the disk did.
_REST = 0.25
_LAST_WRITES = 3.0


class Dispatcher:
    """The store is the only queue. This holds just the attempts under way."""

    def __init__(self, fleet: Fleet, journal: Journal, queries: Queries, settings: Settings):
        self.by_key: dict[str, Attempt] = {}
        self.open = False
        self._fleet = fleet
        self._journal = journal
        self._queries = queries
        self._settings = settings
        self._attempts: dict[str, dict[int, Attempt]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._tasks = Tasks()
        self._evictions = Tasks()
        self._closing = False
        fleet.listeners.append(self._agent_changed)
        journal.on_commit.append(self._runs_changed)

    async def start(self) -> None:
        resuming = set()
        if self._queries.agents_with(*UNDER_WAY):  # Only after a crash: it reads every manifest.
            stored = self._fleet.store.agents()
            resuming = {r.name for r in stored if r.package.manifest.resume == "auto"}
        await self._journal.insist(partial(endings.recover, resuming=resuming))
        self.open = True
        for name in self._queries.agents_with(RunState.QUEUED):
            self._fill(name)

    def stop(self) -> None:
        """Runs that work get the drain's time to finish. The others would only hold it up."""
        self.open, self._closing = False, True
        self._evictions.cancel()
        for attempt in self.by_key.values():
            if attempt.paused or not attempt.begun:
                attempt.stop(endings.interruption("The supervisor stopped during this run."))

    async def settled(self) -> None:
        await self._tasks.wait()

    async def close(self) -> None:
        """What a full disk doesn't take by now is found interrupted at the next start."""
        await asyncio.wait([asyncio.create_task(self.settled())], timeout=_LAST_WRITES)
        await self._tasks.close()
        await self._evictions.close()

    def _agent_changed(self, agent: ManagedAgent) -> None:
        if agent.name not in self._fleet.agents:
            self._tasks.start(self._journal.insist(partial(endings.forget_agent, agent=agent.name)))
        elif agent.state is State.STOPPED:
            for attempt in self._attempts.get(agent.name, {}).values():
                if attempt.paused:
                    attempt.stop(endings.interruption(f"{agent.name} was stopped during this run."))
        else:
            self._fill(agent.name)

    def _runs_changed(self, changes: Changes) -> None:
        for seq, name, state in changes.moves:
            if attempt := self._attempts.get(name, {}).get(seq):
                attempt.paused = state is RunState.PAUSED
                if state is RunState.RUNNING:
                    attempt.resumed.set()
                elif state is RunState.CANCELLED:
                    attempt.stop(AgentError("cancelled", "The run was cancelled.", 409))
                elif attempt.paused:
                    attempt.resumed.clear()
                    if self._closing or attempt.agent.state is State.STOPPED:
                        attempt.stop(endings.interruption(f"{name} was stopped during this run."))
        for name in {n for _, n, state in changes.moves if state is not RunState.RUNNING}:
            self._fill(name)

    def _fill(self, name: str) -> None:
        agent = self._fleet.agents.get(name)
        if not self.open or agent is None or agent.state not in (State.RUNNING, State.IDLE):
            return
        attempts = self._attempts.get(name, {})
        most = self._settings.max_concurrent_runs * agent.revision.manifest.replicas
        room = most - sum(not attempt.paused for attempt in attempts.values())
        # Paused runs are calls in flight too, and must not crowd out the direct ones.
        room = min(room, max(1, self._settings.max_in_flight // 2) - len(attempts))
        if room <= 0:
            return
        busy_lanes = {attempt.lane for attempt in attempts.values()} - {""}
        starting = sum(not attempt.begun for attempt in attempts.values())
        rows = [
            row
            for row in self._queries.next_in_lanes(name, room + starting)
            if row["seq"] not in attempts and row["lane"] not in busy_lanes
        ]
        now = time.time()
        for row in sorted((r for r in rows if r["not_before"] <= now), key=_age)[:room]:
            attempt = Attempt(row, agent, self._journal, self._queries, self._settings)
            self._attempts.setdefault(name, attempts)[attempt.seq] = self.by_key[attempt.key] = (
                attempt
            )
            self._tasks.start(self._carry_out(attempt, row))
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if later := [row["not_before"] - now for row in rows if row["not_before"] > now]:
            loop = asyncio.get_running_loop()
            self._timers[name] = loop.call_later(max(min(later), 0.005), self._fill, name)

    async def _carry_out(self, attempt: Attempt, row: Any) -> None:
        try:
            await attempt.finish()
            if self._closing:
                return
            if not attempt.begun:
                await self._put_back(attempt, row)
            elif not attempt.over.is_set():
                # Its lane and its place stay taken until then.
                attempt.paused = False
                stopping = see_it_stop(attempt, self._fleet, self._settings)
                await asyncio.wait([self._evictions.start(stopping)])
        finally:
            attempt.resumed.set()
            name = attempt.agent.name
            del self.by_key[attempt.key], self._attempts[name][attempt.seq]
            if not self._attempts[name]:
                del self._attempts[name]
            self._fill(name)

    async def _put_back(self, attempt: Attempt, row: Any) -> None:
        """No handler saw it, so it is still queued, unless it can never begin."""
        catalogue = attempt.agent.catalogue
        try:
            if self._queries.is_revoked(row["principal"]):
                raise endings.token_revoked()
            if row["export"] not in catalogue.declared:
                catalogue.public_export(row["export"])
        except AgentError as error:
            state = RunState.CANCELLED if error.code == "token_revoked" else RunState.FAILED
            await self._journal.insist(
                partial(Changes.move, seq=attempt.seq, state=state, error=error)
            )
        else:
            await asyncio.sleep(_REST)


def _age(row: Any) -> int:
    return int(row["seq"])
