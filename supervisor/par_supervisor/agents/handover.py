"""Passes each agent's workers, tickets and counts to a successor. The store has all else."""

from dataclasses import astuple
from typing import Any

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.generation import Generation
from par_supervisor.agents.scores import Score
from par_supervisor.agents.states import State
from par_supervisor.core.handover import Part
from par_supervisor.core.movable_link import pause_all
from par_supervisor.workers.handover import is_settled, load_revision, load_worker, save_worker
from par_supervisor.workers.launcher import Launch
from par_supervisor.workers.reasons import Reason
from par_supervisor.workers.worker import Worker
from par_wire.messages import Install

_OF_FAILURES = ("last_error", "last_time", "last_restart", "restarts", "total_restarts", "undone")


class FleetHandover:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._launcher = fleet.shared.launcher

    def part(self) -> Part:
        return Part(
            busy=self._busy,
            pause=lambda paused: pause_all((it.control for it in self._workers()), paused),
            flush=self._flush,
            unsettled=self._unsettled,
            save=lambda: {name: _save(agent) for name, agent in self._fleet.agents.items()},
            load=self._load,
            release=self._release,
            refresh=self._refresh,
            report=self._report,
            take_report=self._take_report,
        )

    def _workers(self) -> list[Worker]:
        return list(self._launcher.workers.values())

    def _busy(self) -> str | None:
        if self._fleet.operations.under_way:
            return "a deploy, a backup or another operation"
        if self._launcher.starting:
            return "a worker that is starting"
        installing = any(worker.control.serves(Install.method) for worker in self._workers())
        return "an agent's ctx.install" if installing else None

    async def _flush(self) -> None:
        for agent in list(self._fleet.agents.values()):
            await agent.watch.save()

    def _unsettled(self) -> str | None:
        agents = self._fleet.agents.values()
        placed = {worker for it in agents for worker in (*it.workers, *it.retirement.workers)}
        for worker in {*placed, *self._workers()}:
            if not (worker in placed and is_settled(worker)):
                return f"a worker of {worker.revision.manifest.name}"
        return None

    def _load(self, saved: dict[str, Any]) -> None:
        agents = {self._fleet.agents[n]: it for n, it in saved.items() if n in self._fleet.agents}
        for agent, state in agents.items():
            _load(agent, state)
        for agent, state in agents.items():
            for mark in state["callers"]:
                if caller := self._launcher.workers.get(mark):
                    agent.router.sockets_for(caller)

    def _release(self) -> None:
        self._fleet.listeners.clear()
        self._launcher.released = True
        self._launcher.limiter.release()
        for spawner in self._launcher.spawners:
            spawner.close()
        for worker in self._workers():
            worker.release()
        for agent in self._fleet.agents.values():
            agent.tallies.clear()
            agent.watch.comparison = None  # Only the successor may drop a version.
        self._refresh()

    def _refresh(self) -> None:
        for agent in self._fleet.agents.values():
            agent.log.follow_file()

    def _report(self) -> dict[str, Any]:
        """The calls that have ended here since. Runs are the successor's to count."""
        counted = {}
        for name, agent in self._fleet.agents.items():
            if rows := [row for row in _tallies(agent) if row[1] not in ("run", "a2a")]:
                counted[name] = rows
            agent.tallies.clear()
        return counted

    def _take_report(self, counted: dict[str, Any]) -> None:
        for name in counted.keys() & self._fleet.agents:
            _add_tallies(self._fleet.agents[name], counted[name])


def _add_tallies(agent: ManagedAgent, rows: list[Any]) -> None:
    for export, route, statuses, buckets, seconds in rows:
        tally = agent.tallies[export, route]
        for status, count in statuses:
            tally.statuses[status] += count
        if len(buckets) == len(tally.buckets):
            tally.buckets = [a + b for a, b in zip(tally.buckets, buckets, strict=True)]
        tally.seconds += seconds


def _tallies(agent: ManagedAgent) -> list[Any]:
    return [
        [*key, list(tally.statuses.items()), tally.buckets, tally.seconds]
        for key, tally in agent.tallies.items()
    ]


def _save(agent: ManagedAgent) -> dict[str, Any]:
    retirement = agent.retirement
    return {
        "state": agent.state.value,
        "failures": {name: getattr(agent.failures, name) for name in _OF_FAILURES},
        "tallies": _tallies(agent),
        "before_baseline": astuple(agent.watch.before),
        "tickets": agent.tickets.save(),
        "callers": [caller.spec.mark for caller in agent.router.callers],
        "generations": [
            [worker and save_worker(worker) for worker in generation.slots]
            for generation in agent.generations.all
        ],
        "retiring": [
            save_worker(worker) | retirement.save(worker) for worker in retirement.workers
        ],
    }


def _load(agent: ManagedAgent, saved: dict[str, Any]) -> None:
    def worker_from(it: dict[str, Any]) -> Worker:
        return load_worker(agent.shared.launcher, it, load_revision(it["revision"]), agent.log)

    vars(agent.failures).update(saved["failures"])
    agent.tickets.load(saved["tickets"])
    _add_tallies(agent, saved["tallies"])
    agent.watch.before = Score(*saved["before_baseline"])
    generations = [[it and worker_from(it) for it in slots] for slots in saved["generations"]]
    _serve(agent, generations)
    agent.state = State(saved["state"])
    for it in saved["retiring"]:
        agent.retirement.load(worker_from(it), it)


def _serve(agent: ManagedAgent, generations: list[list[Worker | None]]) -> None:
    """Route to these workers, in place of those that a start would have launched."""
    shared, started = agent.shared, []
    agent.generations.retire(0, Reason.UPGRADE)
    for slots in generations:
        if worker := next(filter(None, slots), None):
            launch = Launch(worker.revision, agent.log, agent.tickets.key)
            started.append(Generation(launch, shared.launcher, shared.settings, agent))
            started[-1].slots = slots
    if generations:
        revisions = [agent.revision, agent.canary] if agent.canary else [agent.revision]
        agent.generations.serve(revisions, agent.watch.percent, started)
    agent.idle_after(agent.revision.idle_timeout)
