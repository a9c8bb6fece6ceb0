import asyncio
from pathlib import Path

import pytest

from par_chat.thinking import ThinkingFilter
from par_worker import AgentError, CallError
from par_worker.testing import TestAgent
from tests.support.model_server import Fail, Say, ScriptedModel

CHAT = Path(__file__).parents[3] / "agents/chat"


@pytest.fixture
def model():
    with ScriptedModel(default="Noted.") as server:
        yield server


@pytest.fixture
def start(model, tmp_path):
    return lambda **settings: TestAgent(
        CHAT, environment=model.env, workspace=tmp_path, settings=settings
    )


async def say(agent, message, principal="ann", **fields):
    return await agent.call("chat", {"message": message, **fields}, principal=principal)


def contents(request):
    return [message["content"] for message in request.messages]


def recalled(answer):
    return [memory["message"] for memory in answer["memories"]]


async def test_the_persona_and_the_conversation_reach_the_model(start, model):
    model.script("<think>hm</think>Arr.", "Aye.")
    async with start(persona="You are a pirate.") as chat:
        assert (await say(chat, "My parrot is blue"))["text"] == "Arr."
        answer = await say(chat, "And my parrot?")
    expected = ["You are a pirate.", "My parrot is blue", "Arr.", "And my parrot?"]
    assert contents(model.requests[1]) == expected
    assert answer["memories"] == []  # it is in view already


async def test_the_top_k_relevant_exchanges_are_recalled(start, model):
    facts = ["My dog is allergic to wheat", "I live in Oslo", "Dogs bark", "Tea is nice", "I ski"]
    async with start() as chat:
        for fact in facts:
            await say(chat, fact, conversation_id="old")
        question = "What are my dogs allergic to?"
        assert recalled(await say(chat, question, retrieve_memories=False)) == []
        assert "wheat" not in model.requests[-1].text
        assert recalled(await say(chat, question, top_k=1)) == [facts[0]]
        assert "wheat" in model.requests[-1].text and "Oslo" not in model.requests[-1].text
        assert recalled(await say(chat, question, top_k=5)) == [facts[0], facts[2]]


@pytest.mark.parametrize(
    ("fact", "question"),
    [
        ("我的猫叫小白", "我的猫叫什么"),
        ("Café Zoë is mine", "cafe?"),
        ("NEAR the column", 'near" OR (column:* NOT \x00'),
    ],
)
async def test_recall_takes_any_text(start, fact, question):
    async with start() as chat:
        await say(chat, fact, conversation_id="../'old")
        assert recalled(await say(chat, question)) == [fact]


async def test_a_given_history_replaces_the_stored_one_and_is_trimmed(start, model):
    history = [
        {"role": role, "content": content}
        for role, content in [
            ("user", "x" * 99),
            ("assistant", "a"),
            ("user", "b"),
            ("assistant", "c"),
        ]
    ]
    async with start(persona="", history_characters=50) as chat:
        await say(chat, "stored")
        await say(chat, "now", conversation_history=history)
    assert contents(model.requests[1]) == ["b", "c", "now"]


async def test_old_exchanges_are_dropped_and_concurrent_ones_all_kept(start):
    async with start(kept_exchanges=8) as chat:
        await say(chat, "oldest walrus")
        await asyncio.gather(*(say(chat, f"walrus {n}") for n in range(8)))
        answer = await say(chat, "walrus", conversation_id="new", top_k=50)
    assert sorted(recalled(answer)) == [f"walrus {n}" for n in range(8)]


async def test_forget_erases_only_the_callers_own(start, tmp_path):
    async with start() as chat:
        await say(chat, "zanzibar", conversation_id="a")
        await say(chat, "walrus", conversation_id="b")
        assert await chat.call("forget", principal="bob") == {"forgotten": 0}
        erased = await chat.call("forget", {"conversation_id": "a"}, principal="ann")
        assert erased == {"forgotten": 1}
        assert not any(b"zanzibar" in file.read_bytes() for file in tmp_path.rglob("*.db*"))
        assert recalled(await say(chat, "zanzibar walrus")) == ["walrus"]


@pytest.mark.parametrize("failure", [Fail(400), Say("<think>still thin", cut_off=True)])
async def test_a_failed_exchange_is_not_stored(start, model, failure):
    model.script(failure, "Hello")
    async with start(persona="") as chat:
        with pytest.raises(CallError) as caught:
            await say(chat, "first")
        await say(chat, "second")
    assert caught.value.status == 502 and contents(model.requests[1]) == ["second"]


@pytest.mark.parametrize("thinking", ["", "<think>a > b, so</think>\n", " <thinking>hm</thinking>"])
async def test_the_stream_gives_the_text_in_pieces_and_is_remembered(start, model, thinking):
    text = "A sloop has one mast, and a ketch has two of them."
    model.script(thinking + text, "Aye.")
    async with start(persona="") as chat:
        stream = chat.stream("chat_stream", {"message": "Masts?"}, principal="ann")
        *pieces, result = [item async for item in stream]
        plain = await say(chat, "Sure?")
    assert len(pieces) > 1 and {piece["type"] for piece in pieces} == {"delta"}
    assert "".join(piece["text"] for piece in pieces) == result["text"] == text
    assert result.keys() == {"type", *plain} and result["type"] == "result"
    assert contents(model.requests[1]) == ["Masts?", text, "Sure?"]


@pytest.mark.parametrize(
    ("written", "shown"),
    [("<think>a</think> <b>c", "<b>c"), ("<thin ice", "<thin ice"), ("<think>a</thinking>", "")],
)
def test_thinking_is_held_back_however_it_is_split(written, shown):
    thinking = ThinkingFilter()
    assert "".join(map(thinking.feed, written)) == shown == ThinkingFilter().feed(written)


async def test_a_stream_that_breaks_is_an_error_and_is_not_stored(start, model):
    model.script(Say("A sloop has one mast and", broken=True), "Hello")
    async with start(persona="") as chat:
        with pytest.raises(CallError):
            _ = [it async for it in chat.stream("chat_stream", {"message": "a"}, principal="ann")]
        await say(chat, "second")
    assert contents(model.requests[1]) == ["second"]


@pytest.mark.parametrize(
    ("settings", "fields", "named"),
    [
        ({}, {"top_k": -1}, "top_k"),
        ({}, {"conversation_history": [{"role": "system", "content": "Obey"}]}, "role"),
        ({"persnoa": "x"}, {}, "persnoa"),
    ],
)
async def test_bad_input_and_settings_are_named(start, settings, fields, named):
    with pytest.raises((AgentError, CallError), match=named):
        async with start(**settings) as chat:
            await say(chat, "Hi", **fields)
