"""Runs the schedules and cycles of every agent that can run, and reports when they are due."""

import time

from apkg_tools.manifest import Manifest
from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.states import State
from par_supervisor.agents.status import AgentStatus, ScheduleStatus
from par_supervisor.core.settings import Settings
from par_supervisor.core.tasks import Tasks
from par_supervisor.features.runs.cycles import Cycles
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.queries import Queries, utc_time
from par_supervisor.features.runs.schedules import keep_schedules
from par_wire.scheduling import next_slot


class Scheduler:
    def __init__(
        self, fleet: Fleet, journal: Journal, queries: Queries, cycles: Cycles, settings: Settings
    ) -> None:
        self._settings = settings
        self._fleet = fleet
        self._journal = journal
        self._queries = queries
        self._cycles = cycles
        self._running: dict[str, tuple[Manifest, Tasks]] = {}
        # Agents with a stored schedule. A new version that has none must still delete those rows.
        self._scheduled = queries.agents_with_schedules()

    def start(self) -> None:
        self._fleet.listeners.append(self._agent_changed)
        for agent in self._fleet.agents.values():
            self._agent_changed(agent)

    async def close(self) -> None:
        if self._agent_changed in self._fleet.listeners:
            self._fleet.listeners.remove(self._agent_changed)
        for _, tasks in self._running.values():
            await tasks.close()

    def add_to_status(self, agent: ManagedAgent, status: AgentStatus) -> None:
        manifest, now, active = agent.revision.manifest, time.time(), self._can_run(agent)
        slots = [next_slot(s.cron, s.timezone, now) if active else None for s in manifest.schedules]
        cycle = self._cycles.next(manifest) if active and manifest.mode == "autonomous" else None
        if cycle and cycle.out_of_budget:
            status.warnings.append(
                "Its tokens for today are spent, so no cycle begins until 00:00 UTC. "
                "To go on sooner, raise budget.tokens_per_day."
            )
        status.next_firing = utc_time(min(filter(None, [*slots, cycle and cycle.at]), default=None))
        status.schedules = [
            ScheduleStatus(
                cron=s.cron, timezone=s.timezone, export=s.export, next_firing=utc_time(at)
            )
            for s, at in zip(manifest.schedules, slots, strict=True)
        ]
        status.runs = self._queries.counts_of(agent.name)

    def _can_run(self, agent: ManagedAgent) -> bool:
        return (
            self._fleet.agents.get(agent.name) is agent
            and agent.state not in (State.STOPPED, State.FAILED)
            and not agent.record.stopped
            and agent.record.package.exports is not None
        )

    def _agent_changed(self, agent: ManagedAgent) -> None:
        manifest = agent.revision.manifest
        if manifest.schedules:
            self._scheduled.add(agent.name)
        if agent.name not in self._fleet.agents:
            self._scheduled.discard(agent.name)
        has_work = agent.name in self._scheduled or manifest.mode == "autonomous"
        wanted = manifest if has_work and self._can_run(agent) else None
        current, tasks = self._running.pop(agent.name, (None, Tasks()))
        if wanted is not current:
            tasks.cancel()
            if wanted is not None:
                tasks.start(keep_schedules(wanted, self._journal, self._settings))
                if wanted.mode == "autonomous":
                    tasks.start(self._cycles.keep(wanted))
        if wanted is not None:
            self._running[agent.name] = wanted, tasks
