import asyncio
import socket
import subprocess
import sys

import pytest

from par_worker import CallError
from par_worker.testing import TestAgent
from tests.support.mcp_server import McpServer

MANIFEST = """
name: tool-user
version: 1.0.0
model: true
exports:
  - {name: tools, handler: "tool_user:tools"}
  - {name: use, handler: "tool_user:use"}
  - {name: use_sync, handler: "tool_user:use_sync"}
"""
CODE = """
from par_worker import Context

async def tools(ctx: Context):
    return {"tools": await ctx.tools.list(), "problems": ctx.tools.problems}

async def use(ctx: Context, name: str, arguments: dict = {}, timeout: float | None = None):
    return await ctx.tools.call(name, arguments, timeout=timeout)

def use_sync(ctx: Context, name: str, arguments: dict):
    return ctx.sync.tools.call(name, arguments)
"""
ALL_TOOLS = ["add", "echo", "repeat", "whoami", "picture", "fail", "wait"]
ADD = {"name": "add", "arguments": {"a": 1, "b": 2}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with McpServer(tmp_path_factory.mktemp("mcp"), page_size=4) as server:
        yield server


@pytest.fixture
def agent_for(tmp_path):
    folder = tmp_path / "agent"
    folder.mkdir()
    (folder / "agent.yaml").write_text(MANIFEST)
    (folder / "tool_user.py").write_text(CODE)
    return lambda *urls, **more: TestAgent(
        folder, environment={"MCP_SERVERS": ",".join(urls), **more}
    )


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


async def failure(call):
    with pytest.raises(CallError) as caught:
        await call
    return caught.value


async def test_lists_the_tools_of_every_page(server, agent_for):
    async with agent_for(server.url) as agent:
        tools = (await agent.call("tools"))["tools"]
    assert [tool["name"] for tool in tools] == ALL_TOOLS
    assert {"method": "tools/list", "params": {"start": 4}} in server.requests()
    assert tools[0]["description"] == "Add two numbers."
    assert tools[0]["input_schema"]["required"] == ["a", "b"]
    assert [tool["name"] for tool in tools if tool["read_only"]] == ["add"]


@pytest.mark.parametrize(
    ("name", "arguments", "value"),
    [
        ("add", {"a": 2**53, "b": 1}, 2**53 + 1),
        ("echo", {"value": {"a": [1]}}, {"a": [1]}),
        ("echo", {"value": {"result": 5}}, {"result": 5}),
        ("repeat", {"text": "x", "times": 0}, []),
        ("repeat", {"text": "x", "times": 1}, ["x"]),
        ("whoami", {}, "first"),
        ("picture", {}, {"type": "image", "data": "cGl4ZWxz", "mime_type": "image/png"}),
    ],
)
async def test_a_result_is_a_plain_value(server, agent_for, name, arguments, value):
    async with agent_for(server.url) as agent:
        assert await agent.call("use", {"name": name, "arguments": arguments}) == value


async def test_calls_share_one_connection_also_from_sync_handlers(server, agent_for):
    before = len(server.requests())
    async with agent_for(server.url) as agent:
        calls = [agent.call(export, ADD) for export in ["use", "use_sync"] * 5]
        assert await asyncio.gather(*calls) == [3] * 10
    assert [each["method"] for each in server.requests()[before:]].count("connect") == 1


async def test_failures_name_their_cause_and_spoil_no_later_call(server, agent_for):
    async with agent_for(server.url) as agent:
        failed = await failure(agent.call("use", {"name": "fail"}))
        assert (failed.code, failed.status) == ("tool_failed", 502)
        assert "the mailbox is locked" in failed.message

        unknown = await failure(agent.call("use", {"name": "ad"}))
        assert unknown.code == "unknown_tool"
        assert "nearest names are: add" in unknown.message

        slow = {"name": "wait", "arguments": {"seconds": 600}, "timeout": 0.1}
        assert (await failure(agent.call("use", slow))).code == "tool_timeout"
        assert await agent.call("use", ADD) == 3


@pytest.mark.parametrize("sessions", [False, pytest.param(True, marks=pytest.mark.heavy)])
async def test_a_server_that_dies_in_a_call_gives_an_error_and_no_replay(
    tmp_path, agent_for, sessions
):
    with McpServer(tmp_path, sessions=sessions) as server:
        async with agent_for(server.url) as agent:
            endless = {"name": "wait", "arguments": {"seconds": 600}}
            call = asyncio.create_task(agent.call("use", endless))
            await asyncio.to_thread(server.wait_for_call, "wait")
            server.kill()
            assert (await failure(call)).code == "tool_connection_lost"
            assert (await failure(agent.call("use", ADD))).code == "tool_server_unavailable"

            await asyncio.to_thread(server.start)
            assert await agent.call("use", ADD) == 3
        assert server.calls() == ["wait", "add"]


@pytest.mark.heavy
async def test_a_restart_between_calls_costs_no_call_and_shutdown_ends_the_session(
    tmp_path, agent_for, monkeypatch
):
    for module in ("connection", "server"):
        monkeypatch.setattr(f"par_worker.tools.{module}.CLOSE_SECONDS", 60)
    with McpServer(tmp_path, sessions=True) as server:
        async with agent_for(server.url) as agent:
            assert await agent.call("use", ADD) == 3
            server.kill()
            await asyncio.to_thread(server.start)
            assert await agent.call("use", ADD) == 3
        methods = [each["method"] for each in server.requests()]
    assert (methods.count("connect"), methods.count("run"), methods[-1]) == (2, 2, "close")


@pytest.mark.heavy
async def test_two_servers_with_tokens_and_the_same_names(tmp_path, server, agent_for):
    with McpServer(tmp_path, name="second", token="s3cret") as second:
        async with agent_for(second.url) as agent:
            assert "MCP_TOKENS" in (await failure(agent.call("tools"))).message

        async with agent_for(second.url, server.url, MCP_TOKENS="s3cret,") as agent:
            assert await agent.call("use", {"name": "whoami"}) == "second"
            assert await agent.call("use", {"name": "whoami_2"}) == "first"
            second.kill()
            listed = await agent.call("tools")
            assert [tool["name"] for tool in listed["tools"]] == [f"{n}_2" for n in ALL_TOOLS]
            assert (await failure(agent.call("use", {"name": "whoami"}))).status == 503


async def test_a_server_that_is_down_is_named_without_its_key(server, agent_for, closed_port):
    down = f"http://me:hunter2@127.0.0.1:{closed_port}/hunter2/mcp?key=hunter2"
    async with agent_for(down, server.url) as agent:
        listed = await agent.call("tools")
    assert len(listed["tools"]) == len(ALL_TOOLS)
    assert f"127.0.0.1:{closed_port} can't be reached" in listed["problems"][0]
    assert "hunter2" not in str(listed)


async def test_bad_settings_say_what_to_change(server, agent_for):
    async with agent_for("npx some-server") as agent:
        assert "must be a URL" in (await failure(agent.call("tools"))).message
    async with agent_for(server.url, MCP_TOKENS="a,b") as agent:
        assert "one for each server" in (await failure(agent.call("tools"))).message
    async with agent_for() as agent:
        assert (await agent.call("tools"))["tools"] == []
        assert "Set MCP_SERVERS" in (await failure(agent.call("use", ADD))).message


def test_importing_the_client_does_not_load_the_sdk():
    code = "import sys, par_worker.tools; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
