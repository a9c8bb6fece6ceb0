"""The exports of the agents in `calls`, through `ctx.tools` and in workflows."""

import pytest

from par_worker.testing import TestAgent
from tests.support.supervisor import Supervisor, write_agent

MATHS = """
    from par_worker import AgentError, Context

    def add(a: int, b: int, ctx: Context):
        "Add two numbers."
        return {"sum": a + b, "by": ctx.agent.name, "for": ctx.caller.agent}

    def count(to: int):
        yield from range(to)

    def fail():
        raise AgentError("no_paper", "Out of paper.", 409)
"""
USER = """
    from par_worker import Context

    async def tools(ctx: Context):
        return {"tools": await ctx.tools.list(), "problems": ctx.tools.problems}

    async def use(name: str, arguments: dict, ctx: Context):
        return await ctx.tools.call(name, arguments)
"""
ADD = {"name": "add", "arguments": {"a": 1, "b": 2}}


def package(folder, name, code, exports, extra=""):
    listed = ", ".join(f"{{name: {it}, handler: 'main:{it}'}}" for it in exports.split())
    manifest = f"name: {name}\nversion: 1.0.0\nexports: [{listed}]\n{extra}"
    return write_agent(folder / name, manifest, code)


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    with Supervisor(folder) as sup:
        sup.deploy(package(folder, "maths", MATHS, "add count fail", "idle_timeout: 0.2s"))
        sup.deploy(package(folder, "abacus", MATHS, "add"))
        sup.deploy(package(folder, "user", USER, "tools use", "network: false"))
        yield sup


def names(sup):
    return [tool["name"] for tool in sup.result("user", "tools")["tools"]]


def test_exports_are_listed_without_waking_their_agent_and_can_be_called(sup):
    sup.configure("user", {"calls": "maths,abacus,absent"})
    sup.wait_for_state("maths", "idle")
    listed = sup.result("user", "tools")
    assert sup.status("maths")["state"] == "idle"
    assert names(sup) == ["add", "count", "fail", "abacus__add"]
    add = listed["tools"][0]
    assert (add["description"], add["input_schema"]["required"]) == ("Add two numbers.", ["a", "b"])
    assert listed["problems"] == ["absent is in `calls`, but is not deployed on this supervisor."]

    for name, agent in (("add", "maths"), ("maths__add", "maths"), ("abacus__add", "abacus")):
        assert sup.result("user", "use", ADD | {"name": name}) == {
            "sum": 3,
            "by": agent,
            "for": "user",
        }
    assert sup.result("user", "use", {"name": "count", "arguments": {"to": 3}}) == [0, 1, 2]
    error = sup.call("user", "use", {"name": "fail", "arguments": {}}).json()["error"]
    assert (error["code"], error["details"]["code"]) == ("tool_failed", "no_paper")


def test_only_the_agents_in_calls_are_tools(sup):
    sup.configure("user", {"calls": "abacus"})
    assert names(sup) == ["add"]
    refused = sup.call("user", "use", ADD | {"name": "maths__add"})
    assert refused.json()["error"]["code"] == "unknown_tool"
    sup.configure("user", {"calls": "*"})
    assert names(sup) == ["abacus__add", "maths__add", "maths__count", "maths__fail"]


async def test_a_workflow_uses_an_agents_tool_with_no_model(tmp_path):
    steps = "steps: [{id: sum, tool: add, input: {a: 1, b: 2}}]"
    manifest = "name: flow\nversion: 1.0.0\nworkflow: workflow.yaml\ncalls: [maths]"
    flow = write_agent(tmp_path / "flow", manifest, files={"workflow.yaml": steps})
    async with (
        TestAgent(package(tmp_path, "maths", MATHS, "add")) as maths,
        TestAgent(flow, agents={"maths": maths}) as agent,
    ):
        assert (await agent.call("run"))["result"] == {"sum": 3, "by": "maths", "for": "flow"}
