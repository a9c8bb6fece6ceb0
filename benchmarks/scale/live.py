"""Hundreds of agents that each have a process."""

import json
from collections.abc import Iterator
from contextlib import closing, nullcontext
from functools import partial
from typing import NamedTuple

import psutil

from benchmarks.harness.errors import expect
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.processes import descriptors, pss_mib, tree
from benchmarks.harness.supervisor import Supervisor, export_path
from benchmarks.harness.timing import milliseconds, turns
from benchmarks.harness.wrk import load
from benchmarks.scale import fleet
from benchmarks.scale.accounts import cores_at_rest, cpu_clock, suspended
from benchmarks.scale.plan import GROWTH, Plan, growth

_CONNECTIONS = 32
_MOST_MIB = 5 * 10**9 // 2**20
_ALONE = "1 live agent"


class _Cost(NamedTuple):
    """Calls a second, and what each took."""

    rate: float
    supervisor: float
    workers: float
    wakings: float


def measure(plan: Plan) -> Iterator[Figure]:
    count, tenth = plan.live_agents, plan.live_agents // GROWTH
    large, small = f"{count} agents", f"{tenth} agents"
    figure = partial(growth, large=large, small=small)
    memory = figure("live-memory", "Live agents: PSS of everything, after load", "MiB")
    memory.targets.append(Target("at most", _MOST_MIB))
    rest = figure("live-cpu", "Live agents: CPU of everything at rest", "cores")
    rest.targets.append(Target("at most", 0.02))
    files = figure("live-descriptors", "Live agents: the supervisor's descriptors, after load", "")
    ready = figure("live-ready", "Live agents: from a start to /readyz", "ms")
    for side, agents in ((small, fleet.names(tenth)), (large, fleet.names(count))):
        with Supervisor() as par:
            fleet.deploy_all(par, map(fleet.probe, agents))
            fleet.wait_until_settled(par)
            par.stop()
            ready.add(side, milliseconds(par.start))
            for agent in agents:
                fleet.check_echo(par, agent)
            # A fork copies pages for its first few dozen calls.
            _load(par, agents, plan.load_seconds * (2 if side == large else 1))
            if side == large:
                yield from _call_rates(par, agents, plan)
            rest.add(side, cores_at_rest(par.pid, plan.rest_seconds))
            memory.add(side, pss_mib(tree(par.pid)))
            files.add(side, descriptors([psutil.Process(par.pid)]))
            statuses = par.http.get("/v1/agents")["agents"]
            steady = [s for s in statuses if s["state"] == "running" and not s["restarts"]]
            expect(len(steady), len(agents), "The number of agents that ran throughout")
    yield from (memory, rest, files, ready)


def _call_rates(crowded: Supervisor, agents: list[str], plan: Plan) -> Iterator[Figure]:
    one, spread = f"1 of {len(agents)} live agents", f"all {len(agents)} in turn"
    loads: dict[str, list[_Cost]] = {spread: [], one: [], _ALONE: []}
    with Supervisor() as alone:
        alone.deploy(fleet.probe(agents[0]))
        fleet.wait_until_settled(alone)
        _load(alone, agents[:1], 1)
        for side in turns(list(loads), plan.rounds):
            par = alone if side == _ALONE else crowded
            with suspended(crowded.pid) if par is alone else nullcontext():
                called = agents if side == spread else agents[:1]
                _load(par, called, 1)  # Lets it catch up on its timers, after being suspended.
                loads[side].append(_load(par, called, plan.load_seconds))
    for key, title, side in (
        ("live-rate-one", "Live agents: calls to one of them", one),
        ("live-rate-spread", "Live agents: calls spread over all", spread),
    ):
        rates = {name: [cost.rate for cost in loads[name]] for name in (side, _ALONE)}
        yield Figure(key, title, "calls/s", rates, [Target("at least", 0.9, _ALONE)], "higher")
    for key, title, unit in (
        ("supervisor", "the supervisor's CPU", "µs"),
        ("workers", "the workers' CPU", "µs"),
        ("wakings", "wakings of a worker", ""),
    ):
        samples = {side: [getattr(cost, key) for cost in costs] for side, costs in loads.items()}
        yield Figure(f"live-call-{key}", f"Live agents: {title} per call", unit, samples)


def _load(par: Supervisor, agents: list[str], seconds: int) -> _Cost:
    paths, body = [export_path(name, "echo") for name in agents], json.dumps(fleet.MESSAGE)
    workers = tree(par.pid)[1:]

    def spent() -> tuple[float, float, float]:
        cpu = sum(cpu_clock(worker.pid) for worker in workers)
        wakings = sum(worker.num_ctx_switches().voluntary for worker in workers)
        return cpu_clock(par.pid) * 1e6, cpu * 1e6, wakings

    before = spent()
    with closing(par.client()) as client:
        done = load(client, paths, body.encode(), _CONNECTIONS, seconds)
    per_call = ((now - then) / done.calls for then, now in zip(before, spent(), strict=True))
    return _Cost(done.calls_per_second, *per_call)
