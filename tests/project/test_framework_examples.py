"""Agents written with other frameworks, installed and confined like any package."""

import json

import pytest

from tests.support.model_server import Say, ScriptedModel
from tests.support.supervisor import EXAMPLES, Supervisor

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def sup(tmp_path_factory, model):
    env = model.env | {"MODEL_API_KEYS": "key-for-the-script"}
    with Supervisor(tmp_path_factory.mktemp("frameworks"), env=env) as sup:
        yield sup


def test_langgraph_calls_its_tool_and_streams_its_steps(sup, model):
    name = sup.deploy(EXAMPLES / "langgraph")["name"]
    script = (
        Say(tool_calls=[("calculate", {"a": 6, "operation": "*", "b": 7})]),
        lambda request: f"It is {request.messages[-1]['content']}.",
    )
    question = {"question": "What is six times seven?"}

    model.script(*script)
    assert sup.result(name, "ask", question) == {"answer": "It is 42.0."}
    assert question["question"] in model.requests[0].text
    assert model.requests[0].headers["authorization"] == "Bearer key-for-the-script"

    model.script(*script)
    assert sup.stream(name, "steps", question) == [
        {"node": "think", "text": ""},
        {"node": "tools", "text": "42.0"},
        {"node": "think", "text": "It is 42.0."},
    ]


def test_the_openai_agents_sdk_hands_off_and_calls_another_agent(sup, model):
    sup.deploy(EXAMPLES / "word-count")
    name = sup.deploy(EXAMPLES / "openai-agents")["name"]
    text = {"text": "to be or not to be"}
    model.script(
        Say(tool_calls=[("transfer_to_editor", {})]),
        Say(tool_calls=[("count_words", text)]),
        lambda request: request.messages[-1]["content"],
    )
    result = sup.result(name, "ask", {"question": "Which words repeat in: to be or not to be"})
    assert result["answered_by"] == "editor"
    assert json.loads(result["answer"]) == sup.result("word-count", "count", text)
