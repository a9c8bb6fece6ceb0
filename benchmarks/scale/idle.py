"""Thousands of agents that are deployed and have no process."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import psutil

from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.processes import pss_mib
from benchmarks.harness.supervisor import Supervisor
from benchmarks.harness.timing import milliseconds, turns
from benchmarks.scale import fleet, listings
from benchmarks.scale.accounts import cores_at_rest
from benchmarks.scale.plan import GROWTH, Plan

_IDLE_AFTER = "0.1s"
_DEPLOYS_PER_ROUND = 6
_ONE = "1 agent"


def measure(plan: Plan) -> Iterator[Figure]:
    count, tenth = plan.idle_agents, plan.idle_agents // GROWTH
    large, small = f"{count:,} agents", f"{tenth:,} agents"
    memory = Figure("idle-memory", "Idle agents: the supervisor's PSS", "MiB")
    memory.targets = [Target("at most", 300), Target("at most", GROWTH, small)]
    rest = Figure("idle-cpu", "Idle agents: CPU at rest, with the template", "cores")
    rest.targets = [Target("at most", 0.01)]
    with ExitStack() as stack:
        sides = {}
        for side, agents in ((large, count), (small, tenth), (_ONE, 1)):
            par = sides[side] = stack.enter_context(Supervisor())
            _fill(par, agents)
            memory.add(side, pss_mib([psutil.Process(par.pid)]))
            if side == large:
                yield from listings.measure(par, agents, plan.rounds)
            par.stop()  # Or the next one's PSS would share its libraries with this.
        yield memory
        yield _readiness(sides, small, plan.rounds)
        for side in (large, small):
            sides[side].start()
            fleet.check_echo(sides[side], "agent-0")
            fleet.wait_for_all(sides[side], "idle", count if side == large else tenth)
        rest.add(large, cores_at_rest(sides[large].pid, plan.rest_seconds))
        yield rest
        yield _further_deploys({side: sides[side] for side in (large, small)}, small, plan.rounds)


def _fill(par: Supervisor, count: int) -> None:
    fleet.deploy_all(par, (fleet.probe(n, idle_timeout=_IDLE_AFTER) for n in fleet.names(count)))
    fleet.wait_until_settled(par)
    fleet.wait_for_all(par, "idle", count)


def _readiness(sides: dict[str, Supervisor], small: str, rounds: int) -> Figure:
    figure = Figure("idle-ready", "Idle agents: from a start to /readyz", "ms")
    figure.targets = [Target("at most", 3, _ONE), Target("at most", GROWTH, small)]
    for side in turns(list(sides), rounds):
        figure.add(side, milliseconds(sides[side].start))
        fleet.check_echo(sides[side], "agent-0")
        sides[side].stop()
    return figure


def _further_deploys(sides: dict[str, Supervisor], small: str, rounds: int) -> Figure:
    """It should cost the same. The bound leaves a quarter for noise."""
    figure = Figure("idle-deploy", "Idle agents: deploying one more", "ms")
    figure.targets = [Target("at most", 1.25, small)]
    for number, side in enumerate(turns(list(sides), rounds * _DEPLOYS_PER_ROUND)):
        built = fleet.probe(f"further-{number}", idle_timeout="1h")
        figure.add(side, milliseconds(partial(sides[side].deploy, built)))
        sides[side].remove(f"further-{number}")
    return figure
