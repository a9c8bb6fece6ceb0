"""The loop against servers that check what is sent back to them."""

import hashlib
import json

import pytest

from tests.support.react import finish
from tests.worker.model import providers
from tests.worker.model.providers import call, chat, claude, thinking, tool_use

PAGES = {f"page{n}.txt": f"page {n} " + "word " * 400 for n in range(10)}
SMALL_WINDOW = {"REACT_CONTEXT_WINDOW": "6000"}


def signature_of(sent, turn, earlier_blocks):
    """Binds a thinking block to all that came before it, as Claude does."""
    turns = [each["content"] for each in sent.messages[:turn]] + [earlier_blocks]
    plain = [[{**block, "cache_control": None} for block in blocks] for blocks in turns]
    return hashlib.sha256(json.dumps([sent.body["system"], plain]).encode()).hexdigest()


async def test_claudes_signed_thinking_outlasts_a_summary(run, model):
    pages, refused = iter(PAGES), []

    def server(sent):
        if sent.text.startswith("Summarise"):
            return "SUMMARY"
        for turn, message in enumerate(sent.messages):
            for n, block in enumerate(blocks := message["content"]):
                if block.get("signature") not in (None, signature_of(sent, turn, blocks[:n])):
                    refused.append(block)
                    return providers.CLAUDE_BAD_SIGNATURE
        if (page := next(pages, None)) is None:
            return finish()
        blocks = []
        for then in (
            {"type": "text", "text": "Thought: next. "},
            tool_use(page[:5], "read_file", path=page),
        ):
            blocks += [thinking("hm", signature_of(sent, len(sent.messages), blocks)), then]
        return claude(sent, blocks)

    environment = SMALL_WINDOW | model.anthropic_env
    result = await run(default=server, files=PAGES, environment=environment)
    assert (result["status"], refused) == ("completed", [])
    assert any("SUMMARY" in s.text and "signature" in str(s.messages) for s in model.requests)


async def test_geminis_and_deepseeks_fields_outlast_a_summary(run, model):
    pages = iter(PAGES)

    def server(sent):
        if sent.text.startswith("Summarise"):
            return "SUMMARY"
        if (page := next(pages, None)) is None:
            return finish()
        read = call("read_file", {"path": page}, id=page, extra_content=providers.GEMINI_SIGNATURE)
        return chat(sent, {"reasoning_content": "hm", "tool_calls": [read]})

    result = await run(default=server, files=PAGES, environment=SMALL_WINDOW)
    assert result["status"] == "completed" and "SUMMARY" in model.requests[-1].text
    turns = [m for sent in model.requests for m in sent.messages if "tool_calls" in m]
    assert turns and all(
        m["reasoning_content"] and m["tool_calls"][0]["extra_content"] for m in turns
    )


@pytest.mark.parametrize("reason", ["schema_enforcement_failed", "a_new_one"])
async def test_an_action_in_a_reply_with_an_unknown_ending_is_not_taken(run, model, reason):
    text = {"type": "text", "text": json.dumps(finish())}
    await run(lambda sent: claude(sent, [text], reason), finish(), environment=model.anthropic_env)
    assert len(model.requests) == 2
