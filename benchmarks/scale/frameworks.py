"""Hundreds of LangGraph agents that each have a process."""

from collections.abc import Iterator

from benchmarks.frameworks.agents import agent_package, check_answer, supervisor
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.processes import pss_mib, tree
from benchmarks.harness.supervisor import export_path
from benchmarks.scale import fleet
from benchmarks.scale.plan import Plan

_MOST_MIB = 8 * 10**9 // 2**20
_CALLS_PER_AGENT = 20
_BATCH = 10


def measure(plan: Plan) -> Iterator[Figure]:
    """An agent's first worker shares no libraries, so each is stopped once it is deployed."""
    names = fleet.names(plan.live_agents)
    with supervisor() as par:
        for first in range(0, len(names), _BATCH):
            batch = names[first : first + _BATCH]
            fleet.deploy_all(par, (agent_package("langgraph", name) for name in batch))
            for name in batch:
                par.http.post(f"/v1/agents/{name}/stop")
        for name in names:
            par.http.post(f"/v1/agents/{name}/start")
        for name in names * _CALLS_PER_AGENT:
            check_answer(par.http, export_path(name, "answer"))
        fleet.wait_for_all(par, "running", len(names))
        samples = {f"{len(names)} agents": [pss_mib(tree(par.pid))]}
    title = "Live LangGraph agents: PSS of everything"
    yield Figure("live-langgraph", title, "MiB", samples, [Target("at most", _MOST_MIB)])
