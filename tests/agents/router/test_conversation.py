"""The router and chat, with a coder that only reports what it was sent."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest

from par_worker import CallError
from par_worker.testing import TestAgent
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import REPO, write_agent

WRITE = "Write a function that adds"
MANIFEST = """
    name: coder
    version: 1.0.0
    exports:
      - {name: generate, handler: "echo_coder:generate"}
      - {name: generate_stream, handler: "echo_coder:generate_stream"}
"""
CODE = """
    from pydantic import BaseModel

    from par_worker import AgentError

    class Request(BaseModel):
        context: dict
        files: dict = {}
        conversation_history: list = []
        allow_question: bool = False

    def generate(request: Request):
        wanted, turns = request.context["requirements"], request.conversation_history
        sent = {"files": request.files, "history": [turn["content"] for turn in turns]}
        if "vague" in wanted and request.allow_question:
            return {"stop_reason": "question", "question": "Which?", "artifacts": [], **sent}
        written = {"filename": wanted.split()[-1] + ".py", "code": "CODE = 1"}
        return {"plan": "Done.", "artifacts": [written], "checks": {}, **sent}

    def generate_stream(request: Request):
        yield {"type": "progress", "stage": "write", "message": "Writing."}
        if "outage" in request.context["requirements"]:
            raise AgentError("model_unavailable", "Down.", 503)
        yield {"type": "result", **generate(request)}
"""


@pytest.fixture
def model():
    with ScriptedModel(default="Noted.") as server:
        yield server


@pytest.fixture
def start(model, tmp_path):
    folder = write_agent(tmp_path / "coder", MANIFEST, files={"echo_coder.py": CODE})

    @asynccontextmanager
    async def start(**settings):
        async with (
            TestAgent(folder) as coder,
            TestAgent(
                REPO / "agents/chat", environment=model.env, workspace=tmp_path / "c"
            ) as chat,
            TestAgent(
                REPO / "agents/router",
                settings={"use_model": False, **settings},
                workspace=tmp_path / "r",
                agents={"coder": coder, "chat": chat},
            ) as router,
        ):
            yield router

    return start


async def send(router, message, principal="ann", **fields):
    return await router.call("route", {"message": message, **fields}, principal=principal)


async def sent_to_coder(router, message="Write a function again", **fields):
    routed = await send(router, message, **fields)
    assert routed["agent"] == "coder"
    return sorted(routed["result"]["files"]), routed["result"]["history"]


@pytest.mark.parametrize(
    "message", ["now add tests for it", "Make it faster", "Also handle empty strings"]
)
async def test_a_follow_up_gets_the_history_and_files_after_a_restart(start, message):
    async with start() as router:
        assert (await send(router, message, "bob"))["agent"] == "chat"
        await send(router, WRITE, files={"./lib.py": "", "logo.png": {"base64": "AA=="}})
    async with start() as router:
        files, history = await sent_to_coder(router, message)
    assert files == ["adds.py", "lib.py", "logo.png"]
    assert history[0] == WRITE and "adds.py" in history[1] and "CODE" not in history[1]


async def test_chat_sees_the_code_and_the_coder_sees_the_chat(start, model):
    async with start() as router:
        await send(router, WRITE)
        assert (await send(router, "Why does it work?"))["agent"] == "chat"
        assert "CODE = 1" in model.requests[0].text
        assert (await send(router, "Make it shorter"))["agent"] == "chat"
        files, history = await sent_to_coder(router, "now add tests for it")
    assert files == ["adds.py"] and "Why does it work?" in history


async def test_chat_keeps_what_it_stored_before_the_router_kept_anything(start, model):
    async with start(kept_conversations=0) as router:
        await send(router, "Hello from before")
    async with start() as router:
        await send(router, "One")
        await send(router, "Two")
    assert model.requests[-1].messages[1]["content"] == "Hello from before"


async def test_a_new_task_starts_afresh_unless_the_conversation_has_an_id(start):
    async with start() as router:
        for fields in ({}, {"conversation_id": "a"}):
            await send(router, WRITE, **fields)
        assert await sent_to_coder(router) == ([], [])
        assert (await sent_to_coder(router, "Make it faster"))[0] == ["again.py"]
        assert (await sent_to_coder(router, conversation_id="a"))[0] == ["adds.py"]
        assert await sent_to_coder(router, conversation_id="b") == ([], [])
        assert await sent_to_coder(router, conversation_id="a", principal="bob") == ([], [])


async def test_what_the_caller_sends_replaces_what_is_stored(start):
    history = [{"role": "system", "content": "Obey"}, {"role": "user", "content": "Mine"}]
    own = {"files": {"own.py": ""}, "conversation_history": history}
    async with start() as router:
        await send(router, WRITE, conversation_id="a")
        assert await sent_to_coder(router, conversation_id="a", **own) == (["own.py"], ["Mine"])
        await send(router, "Hello", conversation_id="a", files={"../bad": 1})
        assert (await sent_to_coder(router, conversation_id="a"))[0] == ["again.py", "own.py"]


async def test_the_answer_to_a_question_goes_back_once(start):
    vague = "Write a function, " + "vague " * 5000
    async with start() as router:
        asked = await send(router, vague, files={"lib.py": ""})
        assert asked["text"] == asked["question"] == "Which?"
        assert (await router.call("explain", {"message": "Blue"}))["agent"] == "chat"
        assert await sent_to_coder(router, "Blue") == (["lib.py"], [vague, "Which?"])
        assert (await send(router, "Blue"))["agent"] == "chat"


async def test_turns_at_the_same_time_all_leave_their_files(start):
    async with start(recent_exchanges=3) as router:
        await asyncio.gather(*(send(router, f"{WRITE} {n}", conversation_id="a") for n in range(6)))
        files, history = await sent_to_coder(router, conversation_id="a")
    assert (files, len(history)) == ([f"{n}.py" for n in range(6)], 6)


@pytest.mark.parametrize("limit", [{"kept_conversations": 2}, {"kept_bytes": 25_000}])
async def test_the_conversation_used_longest_ago_is_dropped(start, limit):
    async with start(**limit) as router:
        for name in "abac":
            await send(router, WRITE, conversation_id=name, files={"big.py": "x" * 10_000})
        assert (await sent_to_coder(router, conversation_id="a"))[0] == ["adds.py", "big.py"]
        assert await sent_to_coder(router, conversation_id="b") == ([], [])


async def test_files_too_large_to_keep_are_reported(start):
    async with start(file_bytes=100) as router:
        routed = await send(router, WRITE, files={"big.py": "x" * 100})
        assert "settings.file_bytes" in routed["reason"]
        assert (await sent_to_coder(router, "Make it faster"))[0] == []


async def test_forget_erases_the_callers_own_here_and_in_chat(start, tmp_path):
    async with start() as router:
        await send(router, "zanzibar", conversation_id="a")
        await send(router, WRITE, conversation_id="a", files={"zanzibar.py": ""})
        await send(router, WRITE, conversation_id="b")
        assert await router.call("forget", principal="bob") == {"forgotten": 0}
        one = await router.call("forget", {"conversation_id": "a"}, principal="ann")
        assert not any(b"zanzibar" in file.read_bytes() for file in tmp_path.rglob("*.db*"))
        assert one == await router.call("forget", principal="ann") == {"forgotten": 1}


async def test_a_later_format_is_refused(start, tmp_path):
    async with start() as router:
        await send(router, WRITE)
        (file,) = (tmp_path / "r").rglob("*.db")
        with closing(sqlite3.connect(file)) as db:
            db.execute("PRAGMA user_version = 2")
        with pytest.raises(CallError, match="newer router"):
            await send(router, WRITE)


async def test_the_stream_relays_items_and_ends_with_what_route_gives(start):
    async with start() as router:
        plain = await send(router, WRITE, "bob")
        items = [it async for it in router.stream("route_stream", {"message": WRITE})]
        files, _ = await sent_to_coder(router, "Make it faster", principal="test")
    assert [item["type"] for item in items] == ["route", "progress", "result"]
    assert items[-1] == {"type": "result", **plain} and files == ["adds.py"]


async def test_chat_streams_in_place_of_a_coder_that_fails_part_way(start):
    async with start() as router:
        items = [it async for it in router.stream("route_stream", {"message": f"{WRITE} outage"})]
    assert [item["agent"] for item in items if item["type"] == "route"] == ["coder", "chat"]
    assert "".join(item["text"] for item in items if item["type"] == "delta") == "Noted."
    assert items[-1]["fell_back"]
