"""With keywords alone. The real model is in test_served.py."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from par_worker import AgentError, CallError, Context
from par_worker.testing import TestAgent
from tests.support.supervisor import REPO, write_agent

MEMORY = REPO / "agents/memory"
RELAY = """
    from par_worker import Context

    async def relay(export: str, input: dict, ctx: Context):
        return await ctx.call("memory", export, input)
"""


@pytest.fixture
def start(tmp_path):
    return lambda **settings: TestAgent(
        MEMORY, workspace=tmp_path, settings={"embedding_model": "off", **settings}
    )


async def remember(memory, text, principal="ann", **metadata):
    stored = await memory.call(
        "remember", {"text": text, "metadata": metadata}, principal=principal
    )
    return stored["id"]


async def recall(memory, query, principal="ann", **fields):
    found = await memory.call("recall", {"query": query, **fields}, principal=principal)
    return [each["text"] for each in found["memories"]]


async def test_a_memory_outlives_the_worker_and_status_says_why_keywords_are_used(start):
    async with start() as memory:
        id_ = await remember(memory, "My dog is allergic to wheat", topic="pets")
        await remember(memory, "I live in Oslo")
    async with start() as memory:
        found = await memory.call("recall", {"query": "What do dogs eat?"}, principal="ann")
        status = await memory.call("status", principal="ann")
    dog = {"id": id_, "text": "My dog is allergic to wheat", "metadata": {"topic": "pets"}}
    assert found == {"memories": [{**dog, "score": 1}], "method": "keywords"}
    assert (status["method"], status["reason"]) == ("keywords", "embeddings are turned off")
    assert (status["memories"], status["unembedded"]) == (2, 2)


async def test_concurrent_first_calls_are_all_kept_and_five_come_back(start):
    async with start() as memory:
        ids = await asyncio.gather(*(remember(memory, f"walrus {n}") for n in range(8)))
        assert len(set(ids)) == len(await recall(memory, "walrus", top_k=100)) == 8
        assert len(await recall(memory, "walrus")) == 5


async def test_callers_are_kept_apart_unless_an_agent_is_in_shared_with(start, tmp_path_factory):
    def relay(name):
        manifest = f"name: {name}\nversion: 1.0.0\ncalls: [memory]\n"
        manifest += "exports: [{name: relay, handler: 'relay:relay'}]"
        folder = write_agent(tmp_path_factory.mktemp(name), manifest, files={"relay.py": RELAY})
        return TestAgent(folder, agents={"memory": memory})

    async with start() as memory:
        id_ = await remember(memory, "Ann's walrus")
        assert await recall(memory, "walrus", "bob") == []
        assert await memory.call("forget", {"id": id_}, principal="bob") == {"forgotten": 0}
        request = {"export": "recall", "input": {"query": "walrus"}}
        for name, principal, count in [
            ("other", "ann", 0),
            ("orchestrator", "ann", 1),
            ("orchestrator", "bob", 0),
        ]:
            async with relay(name) as agent:
                found = await agent.call("relay", request, principal=principal)
            assert len(found["memories"]) == count


async def test_metadata_filters_before_the_best_are_chosen(start):
    async with start() as memory:
        await remember(memory, "a long note on tea", kind="note", tags={"a": 1, "b": [2]}, n=1)
        await remember(memory, "tea", kind="order", n="1")
        for metadata, expected in [
            ({"kind": "note"}, ["a long note on tea"]),
            ({"tags": {"b": [2], "a": 1}, "n": 1}, ["a long note on tea"]),
            ({"n": "1"}, ["tea"]),
            ({"kind": "note", "n": "1"}, []),
            ({"'); --": None}, []),
        ]:
            assert await recall(memory, "tea", top_k=1, metadata=metadata) == expected


@pytest.mark.parametrize("others", [0, 40])
async def test_forget_leaves_no_trace_on_disk(start, tmp_path, others):
    async with start() as memory:
        id_ = await remember(memory, "zanzibar " * 2000, place="quetzal")
        await remember(memory, "xylograph", kind="draft")
        for n in range(others):
            await remember(memory, f"walrus {n}")
        for request, count in [
            ({"id": id_}, 1),
            ({"id": id_}, 0),
            ({"metadata": {"kind": "draft"}}, 1),
        ]:
            assert await memory.call("forget", request, principal="ann") == {"forgotten": count}
        assert len(await recall(memory, "zanzibar xylograph walrus", top_k=100)) == others
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("memories/*"))
    assert stored and not any(word in stored for word in (b"anzibar", b"quetzal", b"ylograph"))


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("我的猫叫小白", "我的猫叫什么"),
        ("Café Zoë is mine", "cafe?"),
        ("call parseHTTPDate", "dates"),
        ("NEAR the\x00column", 'near" OR (column:* NOT \x00'),
    ],
)
async def test_any_text_is_only_text(start, text, query):
    async with start() as memory:
        await remember(memory, text)
        assert await recall(memory, query) == [text]
        assert await recall(memory, "?!") == []


@pytest.mark.parametrize(
    ("export", "request_", "named"),
    [
        ("remember", {"text": " "}, "text"),
        ("remember", {"text": "a", "metadata": {"a": "b" * 20_000}}, "16,000 characters"),
        ("recall", {"query": "a", "top_k": 0}, "top_k"),
        ("recall", {"query": "a", "filter": {}}, "filter"),
        ("forget", {"metadata": {}}, "either `id`"),
        ("forget", {"id": "a", "metadata": {"a": 1}}, "either `id`"),
    ],
)
async def test_bad_input_is_named(start, export, request_, named):
    async with start() as memory:
        with pytest.raises(CallError, match=named) as caught:
            await memory.call(export, request_)
    assert caught.value.status == 422


async def test_a_bad_setting_and_a_later_format_are_refused(start, tmp_path):
    with pytest.raises(AgentError, match="modle"):
        await start(modle="x").__aenter__()
    async with start() as memory:
        await remember(memory, "walrus")
        with closing(sqlite3.connect(next(tmp_path.glob("memories/*.db")))) as db:
            db.execute("PRAGMA user_version = 2")
        with pytest.raises(CallError, match="newer version of memory"):
            await recall(memory, "walrus")


async def test_a_call_that_a_durable_run_repeats_is_stored_once(start, monkeypatch):
    monkeypatch.setattr(Context, "idempotency_key", "run-1/step-2")
    async with start() as memory:
        assert await remember(memory, "walrus") == await remember(memory, "walrus")
        assert await recall(memory, "walrus") == ["walrus"]
