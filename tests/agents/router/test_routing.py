"""The router, chat and the coder under a real supervisor, with a scripted model."""

import json
import uuid

import pytest

from tests.agents.coder.samples import ADD, TEST_ADD, answer, files_of
from tests.support.model_server import Fail, Say, ScriptedModel
from tests.support.supervisor import Supervisor, write_agent

PERSONA = "You are Captain Flint."
CODE_REQUEST = "Write a function that adds two numbers"


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="module")
def sup(model, tmp_path_factory):
    """Chat speaks Anthropic's format here, and the others OpenAI's."""
    folder = tmp_path_factory.mktemp("supervisor")
    with Supervisor(folder, env=model.env, bundled="python-exec,coder,chat,router") as supervisor:
        own = {"settings.persona": PERSONA, "environment.MODEL_ENDPOINTS": model.anthropic_url}
        supervisor.configure("chat", own)
        yield supervisor


@pytest.fixture
def new_user(sup):
    def create():
        token = sup.create_token(f"user-{uuid.uuid4().hex}", agents=["router"])

        def send(message, status=200, **fields):
            response = sup.call("router", "route", {"message": message, **fields}, token=token)
            assert response.status_code == status, response.text
            return response.json()

        return send

    return create


def test_chat_answers_through_a_429_and_a_broken_reply(new_user, model):
    model.script(Fail(429, retry_after=0), Say("A sl", broken=True), "A sloop.")
    routed = new_user()("What class of ship is that?")
    assert (routed["agent"], routed["text"], routed["fell_back"]) == ("chat", "A sloop.", False)
    assert model.requests[-1].is_anthropic and model.requests[-1].body["system"] == PERSONA


def test_usage_covers_the_choice_and_the_answer(new_user, model):
    model.script(Say('{"route": "chat"}', usage=(30, 4)), Say("Act o", cut_off=True, usage=(7, 2)))
    routed = new_user()("Write a script for the launch")
    assert routed["usage"] == {"input_tokens": 37, "output_tokens": 6, "cost": None}
    assert routed["result"]["finish_reason"] == "length"


def test_two_users_behind_the_router_share_nothing(new_user, model):
    model.script(default="Noted.")
    ann, bob = new_user(), new_user()
    ann("My locker number is 4711")
    assert bob("What is my locker number?")["result"]["memories"] == []
    assert "4711" not in model.requests[-1].text
    memories = ann("What is my locker number?", conversation_id="later")["result"]["memories"]
    assert [memory["message"] for memory in memories] == ["My locker number is 4711"]


@pytest.mark.heavy
def test_one_conversation_goes_through_chat_the_coder_a_question_and_a_restart(
    sup, new_user, model
):
    send = new_user()
    more_tests = TEST_ADD.replace("test_add", "test_more")
    model.script({"question": "Integers or floats?"})
    asked = send(CODE_REQUEST)
    assert asked["text"] == asked["question"] == "Integers or floats?"
    assert "no network" in model.requests[0].text and "stdlib" not in model.requests[0].text

    model.script(answer())
    routed = send("Whole ones, like 4711")
    assert f"```python\n{ADD}```" in routed["text"] and "- tests: passed" in routed["text"]
    prompt = model.requests[0].text
    assert all(part in prompt for part in (CODE_REQUEST, "Integers or floats?", "4711"))
    assert PERSONA not in prompt

    sup.act("router", "restart")
    model.script("It sums them.", answer(None, None, {"test_more.py": more_tests}))
    assert send("What does it do?")["agent"] == "chat" and ADD in model.requests[0].text
    routed = send("now add tests for it")
    assert files_of(routed) == {"test_more.py": more_tests}
    assert routed["result"]["checks"]["tests_passed"]
    assert model.requests[1].text.count("return a + b") == 1


def test_the_command_shows_a_streamed_answer_as_flowing_text(sup, model):
    text = "A sloop has one mast, and a ketch has two of them."
    model.script(text)
    done = sup.cli("call", "router", "route_stream", '{"message": "Tell me of ships"}')
    reason, shown, result = done.stdout.split("\n", 2)
    assert "Embeddings were not used" in reason
    assert shown == json.loads(result)["text"] == text


def test_the_coders_refusal_is_passed_on(new_user, model):
    model.script(default="I would rather not.")
    assert new_user()(CODE_REQUEST, status=422)["error"]["code"] == "malformed_output"


def test_chat_stands_in_for_a_stopped_specialist_and_says_so(sup, new_user, model):
    model.script("Use the + operator.")
    sup.act("coder", "stop")
    try:
        routed = new_user()(CODE_REQUEST)
    finally:
        sup.act("coder", "start")
    assert (routed["agent"], routed["fell_back"]) == ("chat", True)
    assert routed["text"].startswith("coder is unavailable") and "+ operator" in routed["text"]
    assert "coder is unavailable" in routed["reason"]


def test_any_deployed_agent_can_become_a_route(sup, new_user, model, tmp_path):
    route = "{agent: shouter, export: shout, keywords: [shout], input: {text: $message}}"
    sup.configure("router", {"settings.routes.loud": route})
    model.script("Quietly.")
    send = new_user()
    assert send("shout this")["fell_back"]
    manifest = "name: shouter\nversion: 1.0.0\nexports: [{name: shout, handler: 'main:shout'}]"
    sup.deploy(write_agent(tmp_path, manifest, "def shout(text: str): return text.upper()"))
    routed = send("shout $message")
    assert (routed["agent"], routed["text"]) == ("shouter", "SHOUT $MESSAGE")
    items = sup.stream("router", "route_stream", {"message": "shout it"})
    assert [item["type"] for item in items] == ["route", "result"]
    assert items[-1]["text"] == "SHOUT IT"


def test_usage_covers_a_specialist_that_failed_part_way(new_user, model):
    model.script(Say("No JSON.", usage=(100, 10)), Fail(403), Say("Use +.", usage=(7, 2)))
    routed = new_user()(CODE_REQUEST)
    assert routed["fell_back"]
    assert routed["usage"] == {"input_tokens": 107, "output_tokens": 12, "cost": None}


@pytest.mark.heavy
def test_the_command_saves_the_coders_files(sup, model, tmp_path):
    model.script(answer())
    given = json.dumps({"message": CODE_REQUEST})
    done = sup.cli("call", "router", "route_stream", given, "--dir", str(tmp_path), "--write")
    assert '"progress"' not in done.stdout and done.stdout.index("\n{") > done.stdout.index("\n")
    assert "Wrote calc.py" in done.stderr
    assert (tmp_path / "calc.py").read_text() == ADD
