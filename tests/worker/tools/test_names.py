"""Tool names while servers come and go. The servers are scripted, as plain JSON-RPC."""

import json
from types import SimpleNamespace

import pytest

from par_worker.tools import Tools
from tests.support.model_server import Raw, ScriptedModel


def serving(text):
    result = {"content": [{"type": "text", "text": text}]}
    listed = {"name": "search", "inputSchema": {"type": "object"}}
    greeting = {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "odd", "version": "1"},
    }
    results = {"initialize": greeting, "tools/list": {"tools": [listed]}, "tools/call": result}

    def answer(request):
        body = request.body
        if body["method"] not in results:
            return Raw("", status=400 if "id" in body else 202)
        reply = {"jsonrpc": "2.0", "id": body["id"], "result": results[body["method"]]}
        return Raw(json.dumps(reply))

    return answer


class Worker:
    def __init__(self):
        self.closers = []
        self.on_shutdown = self.closers.append

    def new_call(self):
        return Tools(SimpleNamespace(runtime=self))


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
