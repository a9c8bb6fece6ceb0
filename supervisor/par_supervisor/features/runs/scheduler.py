"""Runs the schedules and cycles of every agent that can run, and reports when they are due."""

import asyncio
import json
import time
from functools import partial
from itertools import takewhile

from apkg_tools.manifest import Manifest
from apkg_tools.manifest.surfaces import WORKFLOW_EXPORT
from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.states import State
from par_supervisor.agents.status import AgentStatus, ScheduleStatus
from par_supervisor.api.dependencies import Services
from par_supervisor.core.tasks import Tasks
from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.model import CYCLE, RunState, Submission
from par_supervisor.features.runs.queries import utc_time
from par_supervisor.features.runs.schedules import fire_due
from par_supervisor.features.runs.service import Runs
from par_wire.scheduling import LastCycle, NextCycle, next_cycle, next_slot
from par_wire.tickets import own_principal

_LONGEST_SLEEP = 10.0
_CYCLES_REMEMBERED = 20
_FAILURES = (RunState.FAILED, RunState.INTERRUPTED)


class Scheduler:
    def __init__(self, services: Services, journal: Journal, runs: Runs) -> None:
        self._settings = services.settings
        self._fleet = services.fleet
        self._journal = journal
        self._runs = runs
        self._running: dict[str, tuple[Manifest, Tasks]] = {}
        # Agents with a stored schedule. A new version that has none must still delete those rows.
        self._scheduled = runs.queries.agents_with_schedules()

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
        cycle = self._next_cycle(manifest) if active and manifest.mode == "autonomous" else None
        if cycle and cycle.out_of_budget:
            status.warnings.append(
                "Its tokens for today are spent, so no cycle begins until 00:00 UTC. "
                "To go on sooner, raise budget.tokens_per_day or cost_per_day."
            )
        status.next_firing = utc_time(min(filter(None, [*slots, cycle and cycle.at]), default=None))
        status.schedules = [
            ScheduleStatus(
                cron=s.cron, timezone=s.timezone, export=s.export, next_firing=utc_time(at)
            )
            for s, at in zip(manifest.schedules, slots, strict=True)
        ]
        status.runs = self._runs.queries.counts_of(agent.name)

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
                tasks.start(self._keep_schedules(wanted))
                if wanted.mode == "autonomous":
                    tasks.start(self._keep_cycles(wanted))
        if wanted is not None:
            self._running[agent.name] = wanted, tasks

    async def _keep_schedules(self, manifest: Manifest) -> None:
        fire = partial(fire_due, manifest=manifest, settings=self._settings)
        while due := await self._journal.write_with_retry(fire):
            while due > time.time():
                await _sleep_towards(due)

    async def _keep_cycles(self, manifest: Manifest) -> None:
        """Run an autonomous agent's export `run` again and again. The stored runs decide when."""
        open_cycle = partial(_open_cycle, agent=manifest.name)
        while True:
            coming = self._next_cycle(manifest)
            if coming and coming.at > time.time():
                await _sleep_towards(coming.at)
            elif run_id := await self._journal.write_with_retry(open_cycle):
                await self._runs.until_ended(run_id)

    def _next_cycle(self, manifest: Manifest) -> NextCycle | None:
        """When the next cycle begins, or None while one is under way."""
        rows, last = self._runs.queries.last_cycles(manifest.name, _CYCLES_REMEMBERED), None
        if rows:
            if rows[0]["finished"] is None:
                return None
            failures = len(list(takewhile(lambda row: row["state"] in _FAILURES, rows)))
            error = json.loads(rows[0]["error"] or "null") or {}
            last = LastCycle(rows[0]["finished"], failures, error.get("details"))
        today = self._fleet.ledger.summary(manifest.name)["today"]
        spent = today["input_tokens"] + today["output_tokens"]
        limit, cost = manifest.budget.tokens_per_day, manifest.budget.cost_per_day
        return next_cycle(last, manifest.cycle_pause, limit, spent, time.time(), cost)


def _open_cycle(changes: Changes, agent: str) -> str | None:
    """The id of the cycle that is under way, begun now if there was none."""
    if not changes.open_in_lane(agent, CYCLE):
        changes.add(
            Submission(agent, WORKFLOW_EXPORT, b"{}", own_principal(agent), CYCLE, lane=CYCLE)
        )
    return changes.open_in_lane(agent, CYCLE)


async def _sleep_towards(moment: float) -> None:
    """Sleep a short while at most, since timers miss a change of the clock or a suspend."""
    await asyncio.sleep(min(max(moment - time.time(), 0.005), _LONGEST_SLEEP))
