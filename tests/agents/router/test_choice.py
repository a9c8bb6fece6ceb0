from pathlib import Path

import pytest

from par_worker import AgentError, CallError
from par_worker.testing import TestAgent
from tests.support.model_server import Fail, ScriptedModel

ROUTER = Path(__file__).parents[3] / "agents/router"
UNSURE = "Write a script for the launch"


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def explain(model):
    async def ask(message, settings=None, **fields):
        async with TestAgent(ROUTER, environment=model.env, settings=settings) as router:
            return await router.call("explain", {"message": message, **fields})

    return ask


@pytest.mark.parametrize(
    ("message", "fields", "agent", "decided_by"),
    [
        ("What class of ship is that?", {}, "chat", "rules"),
        ("my zip code", {}, "chat", "rules"),
        ("Write a poem about a python", {}, "chat", "rules"),
        ("Write a function that checks a zip code", {}, "coder", "rules"),
        ("Find out how the TLV-7 format works", {}, "research", "rules"),
        ("What is the latest version of SQLite?", {}, "research", "rules"),
        ("Who won the 2022 World Cup?", {}, "research", "rules"),
        ("Write a function to look up a user and then find out their age", {}, "coder", "rules"),
        ("Write a function that sorts, then add unit tests", {}, "coder", "rules"),
        ("Find out why my function fails, and fix the function", {}, "coder", "rules"),
        ("Look up the tides at Dover, and remember them", {}, "orchestrator", "rules"),
        ("Research how BibTeX works and write a parser for it", {}, "orchestrator", "rules"),
        ("Write a CSV parser and remember how it works", {}, "orchestrator", "rules"),
        ("Hello", {"tools_requested": ["search", "execute_goal"]}, "coder", "tools_requested"),
        ("Hello", {"tools_requested": ["search"], "agent_type": None}, "chat", "rules"),
        ("Hello", {"agent_type": "Coder"}, "coder", "agent_type"),
        (
            "Write a function",
            {"agent_type": "chat", "tools_requested": ["execute_goal"]},
            "chat",
            "agent_type",
        ),
    ],
)
async def test_clear_cases_need_no_model(explain, model, message, fields, agent, decided_by):
    choice = await explain(message, **fields)
    assert (choice["agent"], choice["decided_by"]) == (agent, decided_by)
    assert model.requests == []


async def test_the_reason_quotes_the_words_that_decided(explain):
    assert '"write a function"' in (await explain("Please write a function."))["reason"]


@pytest.mark.parametrize("answer", [{"route": "coder"}, "coder\n"])
async def test_the_model_decides_where_the_rules_are_unsure(explain, model, answer):
    model.script(answer)
    choice = await explain(UNSURE)
    assert (choice["agent"], choice["decided_by"]) == ("coder", "model")
    assert choice["usage"]["input_tokens"] > 0 and UNSURE in model.requests[0].text


@pytest.mark.parametrize("answer", [{"route": "python-exec"}, {"route": []}, "Hmm", Fail(400)])
async def test_a_model_that_names_no_route_leaves_the_default(explain, model, answer):
    model.script(answer)
    choice = await explain(UNSURE)
    assert (choice["agent"], choice["decided_by"]) == ("chat", "guess")
    assert "The model" in choice["reason"]


async def test_the_model_can_be_turned_off(explain, model):
    assert (await explain(UNSURE, {"use_model": False}))["agent"] == "chat"
    assert model.requests == []


async def test_two_sure_routes_are_a_question_for_the_model(explain, model):
    model.script({"route": "billing"})
    routes = {"billing": {"agent": "invoices", "keywords": "invoice, credit note"}}
    assert (await explain("A credit note?", {"routes": routes}))["decided_by"] == "rules"
    choice = await explain("Write a function for my invoice", {"routes": routes})
    assert (choice["agent"], choice["decided_by"]) == ("invoices", "model")


@pytest.mark.parametrize(
    ("message", "fields", "status", "named"),
    [
        (" \n", {}, 422, "message"),
        ("x" * 100_001, {}, 422, "100000"),
        ("Hi", {"agent_type": "python-exec"}, 422, "chat, coder"),
        ("Hi", {"settings": {"default": "nobody"}}, 500, "'nobody'"),
        ("Hi", {"settings": {"routes": {"x": {}}}}, 500, "settings.routes.x.agent"),
        ("Hi", {"settings": {"words": {"write": ["?"]}}}, 500, "no word"),
    ],
    ids=range(6),
)
async def test_bad_input_and_settings_are_explained(explain, message, fields, status, named):
    with pytest.raises((AgentError, CallError), match=named) as caught:
        await explain(message, **fields)
    assert caught.value.status == status
