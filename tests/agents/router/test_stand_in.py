"""Who answers when the route that the rules chose is not deployed."""

from contextlib import AsyncExitStack

import pytest

from par_worker.testing import TestAgent
from tests.support.supervisor import REPO, write_agent

_MANIFEST = """
name: {name}
version: 1.0.0
exports: [{{name: {export}, handler: 'main:answer'}}]
"""
_MAIN = """
from pydantic import BaseModel

class Anything(BaseModel): ...

def answer(request: Anything): return {name!r}
"""
_EXPORTS = {"chat": "chat", "coder": "generate", "invoices": "invoke"}
_SETTINGS = {"embedder": "off", "routes": {"billing": {"agent": "invoices", "keywords": "invoice"}}}


@pytest.mark.parametrize(
    ("message", "fields", "deployed", "agent"),
    [
        ("Research how BibTeX works and write a parser for it", {}, _EXPORTS, "coder"),
        ("Research how BibTeX works and write a parser for it", {}, ["chat"], "chat"),
        ("Look up my invoice", {}, _EXPORTS, "invoices"),
        ("Look up my invoice", {"agent_type": "research"}, _EXPORTS, "chat"),
        ("Who won the 2022 World Cup?", {}, _EXPORTS, "chat"),
    ],
)
async def test_the_next_route_that_the_rules_are_sure_of_stands_in(
    tmp_path, message, fields, deployed, agent
):
    async with AsyncExitStack() as stack:
        agents = {}
        for name in deployed:
            manifest = _MANIFEST.format(name=name, export=_EXPORTS[name])
            main = _MAIN.format(name=name)
            stub = TestAgent(write_agent(tmp_path / name, manifest, main))
            agents[name] = await stack.enter_async_context(stub)
        async with TestAgent(REPO / "agents/router", agents=agents, settings=_SETTINGS) as router:
            routed = await router.call("route", {"message": message, **fields})
    assert (routed["agent"], routed["result"], routed["fell_back"]) == (agent, agent, True)
    assert routed["text"].count("is unavailable") == 1 and f"so {agent} answered" in routed["text"]
