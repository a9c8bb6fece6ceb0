"""Tool names while servers come and go. The servers are scripted, as plain JSON-RPC."""

import json
import random
from types import SimpleNamespace

import pytest

from apkg_tools.manifest import Manifest
from par_wire.mcp import EXPORT_NAME, plain_names
from par_worker._runtime.sdk_process import SdkProcess
from par_worker.testing import TestAgent
from par_worker.tools import Tools
from tests.support.model_server import Raw, Say, ScriptedModel
from tests.support.supervisor import write_agent


def serving(text, names=("search",)):
    result = {"content": [{"type": "text", "text": text}]}
    listed = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
    greeting = {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "odd", "version": "1"},
    }
    results = {"initialize": greeting, "tools/list": {"tools": listed}, "tools/call": result}

    def answer(request):
        body = request.body
        if body["method"] not in results:
            return Raw("", status=400 if "id" in body else 202)
        reply = {"jsonrpc": "2.0", "id": body["id"], "result": results[body["method"]]}
        return Raw(json.dumps(reply))

    return answer


class Worker:
    def __init__(self):
        self.manifest = Manifest(name="user", version="1")
        self.sdks = SdkProcess(None)
        self.closers = []
        self.on_shutdown = self.closers.append

    def new_call(self):
        return Tools(SimpleNamespace(runtime=self, steps=None))


@pytest.fixture
async def worker(monkeypatch):
    monkeypatch.delenv("MCP_TOKENS", raising=False)
    yield (worker := Worker())
    for close in worker.closers:
        await close()


async def test_a_listed_name_keeps_its_server_when_an_earlier_one_comes_up(worker, monkeypatch):
    with (
        ScriptedModel(default=Raw("", status=503)) as first,
        ScriptedModel(default=serving("second")) as second,
    ):
        monkeypatch.setenv("MCP_SERVERS", f"{first.url},{second.url}")
        tools = worker.new_call()
        assert [tool.name for tool in await tools.list()] == ["search"]
        first.script(default=serving("first"))
        assert [tool.name for tool in await worker.new_call().list()] == ["search", "search_2"]
        assert await tools.call("search") == "second"


@pytest.mark.parametrize(
    "plan",
    [
        "objectives: [List them]",
        "steps: [{id: pick, tool: admin.tools.list, instruction: List them}]",
        "steps: [{id: pick, tool: '*', instruction: List them}]",
    ],
)
async def test_a_name_that_models_refuse_is_mapped_there_and_back(tmp_path, plan):
    manifest = "name: lister\nversion: 1.0.0\nmodel: true\nworkflow: workflow.yaml"
    write_agent(tmp_path, manifest, files={"workflow.yaml": plan})
    with (
        ScriptedModel(default=serving("listed", ["admin.tools.list", "7/up"])) as server,
        ScriptedModel(Say(tool_calls=[("admin_tools_list", {})]), "Done") as model,
    ):
        variables = {**model.env, "MCP_SERVERS": server.url}
        async with TestAgent(tmp_path, environment=variables) as agent:
            await agent.call("run")
    offered = [tool["function"]["name"] for tool in model.requests[0].body["tools"]]
    assert "admin_tools_list" in offered and all(map(EXPORT_NAME.fullmatch, offered))
    calls = [each.body["params"] for each in server.requests if each.body["method"] == "tools/call"]
    assert [call["name"] for call in calls] == ["admin.tools.list"]


def test_plain_names_are_valid_and_distinct_and_keep_what_was_valid():
    rng = random.Random(17)
    pieces = ["a", "a", "_", ".", "/", "é", "1", "tool_", "x" * 31, "\ud800"]
    for _ in range(300):
        names = ["".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(20)]
        plain = plain_names(names)
        assert plain == plain_names(reversed(names))
        assert len(set(plain.values())) == len(set(names))
        for name in names:
            assert EXPORT_NAME.fullmatch(plain[name])
            assert (plain[name] == name) == bool(EXPORT_NAME.fullmatch(name))
