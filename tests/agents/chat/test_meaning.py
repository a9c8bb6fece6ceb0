"""Recall by meaning, with vectors that count a few kinds of word."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from par_worker.testing import TestAgent
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import REPO, write_agent

MANIFEST = "name: memory\nversion: 1.0.0\nexports: [{name: embed, handler: 'kinds:embed'}]"
CODE = """
    import asyncio, math
    from par_worker import Context

    async def embed(texts: list[str], ctx: Context):
        ctx.state["calls"] = ctx.state.get("calls", 0) + 1
        if ctx.settings.get("stall"):
            await asyncio.Event().wait()
        kinds = [("dog", "puppy"), ("Oslo", "Norway"), ("tea",)][:: ctx.settings.get("order", 1)]
        counts = [[0.01 + sum(map(text.count, kind)) for kind in kinds] for text in texts]
        vectors = [[n / math.hypot(*each) for n in each] for each in counts]
        return {"model": str(kinds), "vectors": vectors}
"""
FACTS = ["My dog is allergic to wheat", "I live in Oslo"]


@pytest.fixture
def embedder(tmp_path_factory):
    folder = write_agent(tmp_path_factory.mktemp("kinds"), MANIFEST, files={"kinds.py": CODE})
    return lambda **settings: TestAgent(folder, settings=settings)


@pytest.fixture
def start(tmp_path):
    with ScriptedModel(default="Noted.") as model:
        yield lambda memory=None, wait=120: TestAgent(
            REPO / "agents/chat",
            environment=model.env,
            workspace=tmp_path,
            settings={"embedding_wait": wait},
            agents={"memory": memory} if memory else {},
        )


async def recalled(chat, message, conversation="new"):
    answer = await chat.call("chat", {"message": message, "conversation_id": conversation})
    if conversation == "new":
        await chat.call("forget", {"conversation_id": "new"})
    return [each["message"] for each in answer["memories"]]


async def test_what_an_earlier_chat_stored_is_found_by_meaning_with_any_model(
    start, embedder, tmp_path
):
    async with start() as chat:
        for fact in FACTS:
            await recalled(chat, fact, "old")
        assert await recalled(chat, "And a puppy?") == []
    with closing(sqlite3.connect(next(tmp_path.glob("conversations/*.db")))) as db:
        db.executescript("DROP TRIGGER add_vector; DROP TRIGGER drop_vector; DROP TABLE vectors")
    for order in (1, -1):
        async with embedder(order=order) as memory, start(memory) as chat:
            assert await recalled(chat, "And a puppy?") == FACTS[:1]
            assert await recalled(chat, "Is Norway cold?") == FACTS[1:]
            assert await recalled(chat, "More tea?") == []


async def test_the_embedder_is_asked_only_when_something_is_out_of_view(start, embedder):
    async with embedder() as memory, start(memory) as chat:
        for fact in FACTS:
            await recalled(chat, fact, "old")
        assert "calls" not in memory._runtime.state


async def test_a_slow_embedder_leaves_recall_to_keywords(start, embedder):
    async with embedder(stall=True) as memory, start(memory, wait=0.01) as chat:
        await recalled(chat, FACTS[0], "old")
        async with asyncio.timeout(120):
            assert await recalled(chat, "Do dogs swim?") == FACTS[:1]
