"""Requests to models and calls to tools are steps, with no further code."""

import pytest

from tests.support.durable import output, steps
from tests.support.mcp_server import McpServer
from tests.support.model_server import Say, ScriptedModel
from tests.support.runs import get, start
from tests.support.supervisor import Supervisor, write_agent

pytestmark = pytest.mark.heavy
MANIFEST = """
name: solver
version: 1.0.0
exports: [{name: solve, handler: main:solve, durable: true}]
model: true
"""
MAIN = """
import os
from par_worker import Context
from par_worker.tools import ToolError

async def solve(ctx: Context):
    tools = [tool.for_model() for tool in await ctx.tools.list()]
    messages = [{"role": "user", "content": "A private question"}]
    reply = await ctx.model.complete(messages, tools=tools)
    (call,) = reply.tool_calls
    total = await ctx.tools.call(call.name, call.arguments)
    try:
        await ctx.tools.call("fail")
    except ToolError as error:
        failure = error.code
    messages += [reply.message, {"role": "tool", "tool_call_id": call.id, "content": str(total)}]
    chunks = [chunk async for chunk in ctx.model.stream(messages)]
    if ctx.run.attempt == 1:
        os._exit(9)
    text = "".join(chunk.text for chunk in chunks)
    return [text, chunks[-1].reply.usage.total_tokens, failure, ctx.tools.find("add").name]
"""


def test_a_replay_asks_no_model_and_calls_no_tool(tmp_path):
    script = (
        Say(tool_calls=[("add", {"a": 2, "b": 3})], usage=(7, 1)),
        Say("It is 5.", usage=(9, 3)),
    )
    with ScriptedModel(*script) as model, McpServer(tmp_path) as server:
        with Supervisor(tmp_path, env=model.env | {"MCP_SERVERS": server.url}) as sup:
            sup.deploy(write_agent(tmp_path / "agent", MANIFEST, MAIN))
            run = start(sup, "solver", "solve")
            assert output(sup, run) == ["It is 5.", 12, "tool_failed", "add"]
            ended, listed = get(sup, run), steps(sup, run)
        assert (len(model.requests), len(server.calls())) == (2, 2)
    assert (ended["attempt"], ended["usage"]["input_tokens"]) == (2, 16)
    names = [step["name"] for step in listed]
    assert names == ["list tools", "model", "tool add", "tool fail", "model"]
    assert "A private question" not in str(listed)
