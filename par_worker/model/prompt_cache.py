"""Marks what Anthropic should cache of a prompt. Unlike OpenAI, it caches nothing unasked."""

from typing import Any

_MARK = "cache_control"
_UNMARKABLE = ("thinking", "redacted_thinking")


def mark_stable_prefix(body: dict[str, Any]) -> None:
    """Marks the end of a conversation that is likely to go on, unless its author set a mark.

    A lone question gets none, as writing to the cache costs more than plain input. The user turn
    before the last is marked too: the cache is searched only 20 blocks back from each mark.
    """
    turns = body["messages"]
    if (len(turns) == 1 and "tools" not in body) or any(_MARK in b for b in _blocks_of(body)):
        return
    for turn in [turn for turn in turns if turn["role"] == "user"][-2:]:
        turn["content"] = with_mark(turn["content"], {"type": "ephemeral"})


def with_mark(blocks: list[dict[str, Any]], mark: object) -> list[dict[str, Any]]:
    if not (mark and blocks) or blocks[-1]["type"] in _UNMARKABLE:
        return blocks
    return [*blocks[:-1], {**blocks[-1], _MARK: mark}]


def _blocks_of(body: dict[str, Any]) -> list[dict[str, Any]]:
    system = body["system"] if isinstance(body.get("system"), list) else []
    blocks = [block for turn in body["messages"] for block in turn["content"]]
    results = [block["content"] for block in blocks if isinstance(block.get("content"), list)]
    return [*system, *body.get("tools", ()), *blocks, *(part for each in results for part in each)]
