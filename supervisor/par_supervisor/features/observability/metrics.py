"""Prometheus metrics, read from the fleet at each scrape."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from weakref import WeakKeyDictionary

from prometheus_client import ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.states import State
from par_supervisor.core.output import dropped_lines
from par_supervisor.features.observability.rollouts import rollout_metrics
from par_supervisor.features.runs.model import RunState
from par_supervisor.features.runs.queries import Queries
from par_supervisor.gateway.observed import OWN_ROUTE
from par_supervisor.workers.worker import Worker
from par_wire.counters import LATENCY_BOUNDS

_BOUNDS = (*(str(float(bound)) for bound in LATENCY_BOUNDS), "+Inf")
_AGENT = ["agent"]
_AGENTS_PER_PIECE = 8


class _Totals:
    """One agent's counters that outlast its workers."""

    def __init__(self) -> None:
        self.runs: Counter[RunState] = Counter()
        self._cpu = 0.0
        self._cpu_seen: WeakKeyDictionary[Worker, float] = WeakKeyDictionary()

    def cpu_seconds(self, agent: ManagedAgent) -> float:
        """Total CPU time. What a worker uses between the last reading and its exit is missed."""
        for worker in (*agent.workers, *agent.retirement.workers):
            seen = self._cpu_seen.get(worker, 0.0)
            if not worker.exited.done() and (now := worker.process.group.cpu_seconds()) > seen:
                self._cpu += now - seen
                self._cpu_seen[worker] = now
        return self._cpu


class FleetMetrics:
    """Reads the metrics of the agents and exports deployed now. Use it on the event loop."""

    def __init__(self, fleet: Fleet, queries: Queries) -> None:
        self._fleet = fleet
        self._queries = queries
        self._process = ProcessCollector(registry=None)
        self._totals: WeakKeyDictionary[ManagedAgent, _Totals] = WeakKeyDictionary()

    def count_run(self, name: str, state: RunState) -> None:
        if state.ended and name in self._fleet.agents:
            self._totals_of(self._fleet.agents[name]).runs[state] += 1

    def read(self, agents: list[ManagedAgent]) -> Iterator[Metric]:
        """Yield each family in pieces of a few agents, so that none holds up the event loop."""
        for first in range(0, len(agents) or 1, _AGENTS_PER_PIECE):
            some = agents[first : first + _AGENTS_PER_PIECE]
            yield from _calls(some)
            yield from _lifecycle(some)
            yield from rollout_metrics(some)
            yield from self._resources(some)
            yield from self._model_use(some)
            yield from self._run_counts(some)
        yield CounterMetricFamily(
            "par_log_lines_dropped", "Of the supervisor's output, unread.", dropped_lines()
        )
        yield from self._process.collect()

    def _totals_of(self, agent: ManagedAgent) -> _Totals:
        return self._totals.get(agent) or self._totals.setdefault(agent, _Totals())

    def _resources(self, agents: list[ManagedAgent]) -> Iterator[Metric]:
        memory = GaugeMetricFamily("par_memory_bytes", "Of all its workers.", labels=_AGENT)
        cpu = CounterMetricFamily("par_cpu_seconds", "Of all its workers.", labels=_AGENT)
        most_memory = GaugeMetricFamily("par_memory_limit_bytes", "For one worker.", labels=_AGENT)
        most_cpu = GaugeMetricFamily("par_cpu_limit_cores", "For one worker.", labels=_AGENT)
        for agent in agents:
            limits = agent.revision.manifest.resources
            used = sum(worker.process.group.memory_bytes() for worker in agent.workers)
            memory.add_metric([agent.name], used)
            cpu.add_metric([agent.name], self._totals_of(agent).cpu_seconds(agent))
            most_memory.add_metric([agent.name], limits.memory)
            most_cpu.add_metric([agent.name], limits.cpu)
        yield from (memory, cpu, most_memory, most_cpu)

    def _model_use(self, agents: list[ManagedAgent]) -> Iterator[Metric]:
        requests = CounterMetricFamily("par_model_requests", "Made to models.", labels=_AGENT)
        tokens = CounterMetricFamily(
            "par_model_tokens", "Spent on models.", labels=["agent", "direction"]
        )
        cost = CounterMetricFamily("par_model_cost", "At MODEL_PRICES.", labels=_AGENT)
        for agent in agents:
            if agent.revision.manifest.model:
                spent = self._fleet.ledger.summary(agent.name)["total"]
                requests.add_metric([agent.name], spent["requests"])
                for direction in ("input", "output"):
                    tokens.add_metric([agent.name, direction], spent[f"{direction}_tokens"])
                if spent["cost"] is not None:
                    cost.add_metric([agent.name], spent["cost"])
        yield from (requests, tokens, cost)

    def _run_counts(self, agents: list[ManagedAgent]) -> Iterator[Metric]:
        labels = ["agent", "state"]
        stored = GaugeMetricFamily("par_runs", "Stored runs, by state.", labels=labels)
        ended = CounterMetricFamily("par_runs_ended", "Runs that ended.", labels=labels)
        for agent in agents:
            counts = self._queries.counts_of(agent.name)
            for state in RunState if counts else ():
                stored.add_metric([agent.name, state.value], counts.get(state.value, 0))
                if state.ended:
                    ended.add_metric([agent.name, state.value], self._totals_of(agent).runs[state])
        yield from (stored, ended)


def _calls(agents: list[ManagedAgent]) -> Iterator[Metric]:
    labels = ["agent", "export", "route"]
    calls = CounterMetricFamily("par_calls", "Finished calls.", labels=[*labels, "status"])
    latency = HistogramMetricFamily(
        "par_call_duration_seconds", "From a call's arrival to its last byte.", labels=labels
    )
    in_flight = GaugeMetricFamily(
        "par_calls_in_flight", "Unfinished calls and runs, except from other agents.", labels=_AGENT
    )
    for agent in agents:
        in_flight.add_metric([agent.name], agent.router.in_flight)
        for (export, route), tally in agent.tallies.items():
            if export != OWN_ROUTE and export not in agent.catalogue.declared:
                continue
            series = [agent.name, export, route]
            for status, count in sorted(tally.statuses.items()):
                calls.add_metric([*series, str(status)], count)
            buckets = list(zip(_BOUNDS, accumulate(tally.buckets), strict=True))
            latency.add_metric(series, buckets, tally.seconds)
    yield from (calls, latency, in_flight)


def _lifecycle(agents: list[ManagedAgent]) -> Iterator[Metric]:
    info = GaugeMetricFamily("par_agent_info", "Always 1.", labels=["agent", "version"])
    states = GaugeMetricFamily("par_agent_state", "1 for its state.", labels=["agent", "state"])
    workers = GaugeMetricFamily("par_workers", "Workers that take calls.", labels=_AGENT)
    restarts = CounterMetricFamily("par_restarts", "After a crash or a hang.", labels=_AGENT)
    for agent in agents:
        info.add_metric([agent.name, agent.revision.manifest.version], 1)
        for state in State:
            states.add_metric([agent.name, state.value], int(state is agent.state))
        workers.add_metric([agent.name], len(agent.workers))
        restarts.add_metric([agent.name], agent.failures.total_restarts)
    yield from (info, states, workers, restarts)
