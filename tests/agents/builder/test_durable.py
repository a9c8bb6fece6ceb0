"""A replay of a run takes the same path, whatever has changed since."""

import pytest

from par_worker.testing import TestAgent
from tests.agents.builder.samples import fix_reply
from tests.support.model_server import Fail, Say
from tests.support.supervisor import REPO

BUILDER = REPO / "agents/builder"
# A rule adds the import, and only a model can fix the rest.
ROOT = "def root(n):\n    return math.sqrt(n) / n\n"
GUARDED = "import math\ndef root(n):\n    return math.sqrt(n) / n if n else 0\n"
REQUEST = {"code": ROOT, "function": "root", "input": [0]}


@pytest.fixture
def open_builder(model):
    def open_builder(**options):
        environment = model.env | {"MODEL_RETRIES": "0", "MCP_SERVERS": ""}
        return TestAgent(BUILDER, environment=environment, **options)

    return open_builder


def test_a_replay_is_not_led_astray_by_new_lessons_or_a_lost_model(
    open_builder, interpreter, model, monkeypatch
):
    def answer_and_go_away(_request):
        monkeypatch.setenv("MODEL_ENDPOINTS", "")
        return fix_reply(GUARDED)

    model.script(answer_and_go_away)
    with open_builder(agents={"python-exec": interpreter}) as builder:
        run = builder.sync.start("execute_with_recovery", REQUEST, crash_at="learn")
        lessons = builder.sync.call("list_history")["lessons"]
        monkeypatch.undo()

    assert (run.attempt, run.output["result"], len(model.requests)) == (2, 0, 1)
    assert [each["fix_source"] for each in run.output["errors"]] == ["rule", "model"]
    assert run.output["usage"]["input_tokens"] == model.counted[0][0]
    assert len(lessons) == 2


def test_a_failed_build_resumes_from_the_request_that_failed(open_builder, model):
    spec = '{"name": "greet", "kind": "workflow"}'
    misspelt, good = ({"steps": [{"id": "a", key: "Say hi"}]} for key in ("instr", "instruction"))
    model.script(Say(spec), misspelt, Fail(400), good)
    with open_builder() as builder:
        run = builder.sync.start("build", {"description": "say hi"})
        assert run.state == "failed"
        run.sync.resume()

    assert run.output["valid"]
    bodies = [request.body for request in model.requests]
    assert [bodies.index(body) for body in bodies] == [0, 1, 2, 2]
    assert run.output["usage"]["input_tokens"] == sum(tokens for tokens, _ in model.counted)
