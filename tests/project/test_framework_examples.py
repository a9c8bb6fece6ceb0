"""Agents written with other frameworks, installed and confined like any package."""

import contextlib
import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.support import durable, runs
from tests.support.gateway import counted
from tests.support.model_server import Say, ScriptedModel, unanswered
from tests.support.supervisor import EXAMPLES, Supervisor, wait_until

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]
REAL_KEY = "the-real-key-of-the-script"
AGENTS = Path(__file__).parent / "frameworks"


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def sup(tmp_path_factory, model):
    endpoints = f"{model.url},{model.anthropic_url}"
    env = model.env | {"MODEL_ENDPOINTS": endpoints, "MODEL_API_KEYS": REAL_KEY}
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
    assert model.requests[0].headers["authorization"] == f"Bearer {REAL_KEY}"

    model.script(*script)
    assert sup.stream(name, "steps", question) == [
        {"node": "think", "text": ""},
        {"node": "tools", "text": "42.0"},
        {"node": "think", "text": "It is 42.0."},
    ]


def test_a_langgraph_interrupt_waits_with_no_worker_and_outlives_crashes(model, tmp_path):
    def asked(count):
        wait_until(lambda: len(model.requests) >= count, 120, sup.output)

    # Its own supervisor, as a restart of the shared one would start every framework again.
    with Supervisor(tmp_path, env=model.env) as sup, unanswered() as held:
        name = sup.deploy(EXAMPLES / "langgraph-approval")["name"]
        model.script("We moved.", held, "We moved to Oslo.")
        run = runs.start(sup, name, "announce", {"topic": "our move"})
        asked(1)
        assert durable.waiting(sup, run)["waiting_for"]["question"].startswith("We moved.\n")

        sup.restart(signal.SIGKILL)
        assert (runs.get(sup, run)["state"], sup.status(name)["workers"]) == ("waiting", [])
        durable.answer(sup, run, "Name the city.").raise_for_status()
        asked(2)  # LangGraph has taken the answer, and is in the second draft.
        os.kill(sup.status(name)["workers"][0]["pid"], signal.SIGKILL)
        asked(3)

        assert durable.waiting(sup, run)["waiting_for"]["question"].startswith("We moved to Oslo.")
        durable.answer(sup, run, "ok").raise_for_status()
        assert durable.output(sup, run) == {"text": "We moved to Oslo."}

    _, cut_off, again = (request.text for request in model.requests)
    assert again == cut_off
    assert again.endswith("We moved.\n\nChange this: Name the city.")


def test_the_openai_agents_sdk_hands_off_and_calls_another_agent(sup, model):
    sup.deploy(EXAMPLES / "word-count")
    name = sup.deploy(EXAMPLES / "openai-agents")["name"]
    text = {"text": "to be or not to be"}
    model.script(
        Say(tool_calls=[("transfer_to_editor", {})]),
        Say(tool_calls=[("count_words", text)]),
        lambda request: request.messages[-1]["output"],
    )
    result = sup.result(name, "ask", {"question": "Which words repeat in: to be or not to be"})
    assert result["answered_by"] == "editor"
    assert json.loads(result["answer"]) == sup.result("word-count", "count", text)


def memory_holds(process, text):
    """Whether the text is in any memory that the process can write, its environment included."""
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        for region in process.memory_maps(grouped=False):
            start, end = (int(address, 16) for address in region.addr.split("-"))
            if "w" in region.perms and region.rss:
                with contextlib.suppress(OSError):  # It was freed meanwhile.
                    memory.seek(start)
                    if text.encode() in memory.read(end - start):
                        return True
    return False


@pytest.mark.parametrize(
    "folder",
    [
        *(EXAMPLES / name for name in ("langgraph", "openai-agents")),
        *(AGENTS / name for name in ("pydantic-ai", "anthropic", "node")),
    ],
    ids=lambda folder: folder.name,
)
def test_the_gateway_meters_it_stops_it_and_keeps_the_key(sup, model, folder):
    name = sup.deploy(folder)["name"]

    def spent():
        today = sup.status(name)["usage"]["today"]
        return today["input_tokens"], today["output_tokens"]

    before = spent()
    status = sup.configure(name, {"budget.tokens_per_day": str(sum(before) + 5000)})
    model.script(default=Say("Hello there", usage=(990, 10)))
    replies = [sup.call(name, "ask", {"question": "Hi"}) for _ in range(6)]
    assert replies[0].json()["answer"] == "Hello there"
    assert replies[-1].is_error and "budget of" in replies[-1].text + sup.logs(name)
    assert counted(model) == (4950, 50)
    assert spent() == (before[0] + 4950, before[1] + 50)
    calls = sup.http.get("/v1/model-calls", params={"agent": name}).json()["calls"]
    # No framework asked again after a refusal.
    assert sum(call["status"] == 429 for call in calls) == sum(it.is_error for it in replies)

    assert all(REAL_KEY in str(request.headers) for request in model.requests)
    assert not any(REAL_KEY in f"{reply.headers.raw} {reply.text}" for reply in replies)
    worker = psutil.Process(status["workers"][0]["pid"])
    assert memory_holds(worker, "OPENAI_BASE_URL")
    for process in (worker, *worker.children(recursive=True)):
        assert not memory_holds(process, REAL_KEY)
    # Installed libraries are many, and the same for everyone.
    left_out = {"environments", "cache", "node_modules"}
    for parent, inner, files in os.walk(sup.data_dir):
        inner[:] = set(inner) - left_out
        for file in filter(Path.is_file, (Path(parent, each) for each in files)):
            assert REAL_KEY.encode() not in file.read_bytes(), file
    sup.configure(name, {"budget.tokens_per_day": None})
