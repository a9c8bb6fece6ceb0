"""Reads the JSON in a model's reply.

Only punctuation is repaired. Strings often hold source files, so a string that is cut off or has
a stray quote makes the reply unreadable: asking again is better than guessing at code.
"""

import json
import re
from itertools import pairwise
from typing import Any, NamedTuple

_OPENING = r"""\{(?=\s*+(?:["'}]|//|\w++\s*+:))|\[(?=\s*+(?:[-\d"'\[\]{]|true|false|null))"""
_VALUE_START = re.compile(_OPENING)
_TAG_OR_VALUE = re.compile(rf"(?<!`)<(?P<closing>/)?(?P<tag>think|thinking)>|{_OPENING}")
_TOKEN = re.compile(
    r"""(?:\s|//[^\n]*+)*+(?:
        (?P<string>"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')
      | (?P<key>[^\W\d]\w*+)(?=\s*+:)
      | (?P<scalar>-?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?|(?:true|false|null|True|False|None)\b)
      | (?P<mark>[][{}:,])
      | (?P<end>```|\Z)
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_OR_QUOTE = re.compile(r'\\u[0-9a-fA-F]{4}|\\.|"', re.DOTALL)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_CLOSER = {"{": "}", "[": "]"}


class _ParseResult(NamedTuple):
    value: dict[str, Any] | list[Any] | None
    resume_at: int
    had_key: bool = False


def parse_json(text: str) -> Any:
    """The first JSON object or array in `text` outside its reasoning, or None if unreadable."""
    text = strip_thinking(text)
    incidental = None
    position = 0
    while start := _VALUE_START.search(text, position):
        reading = _read_value(text, start.start())
        position = reading.resume_at
        if reading.value is None and reading.had_key:
            # Skip to the next JSON fence, so no part of the broken object passes for the answer.
            position = text.find("\n```json", position)
            if position < 0:
                return None
        elif _holds_fields(reading.value):
            return reading.value
        elif incidental is None:
            incidental = reading.value
    return incidental


def strip_thinking(text: str) -> str:
    """`text` without its `<think>` blocks. Tags inside a JSON string are content, and stay."""
    kept: list[str] = []
    kept_from = position = 0
    while found := _TAG_OR_VALUE.search(text, position):
        if not found["tag"]:
            position = _read_value(text, found.start()).resume_at
            continue
        if found["closing"]:
            # Some chat templates write the opening tag themselves.
            kept.clear()
            position = found.end()
        else:
            kept.append(text[kept_from : found.start()])
            closing_tag = f"</{found['tag']}>"
            closed_at = text.find(closing_tag, found.end())
            position = len(text) if closed_at < 0 else closed_at + len(closing_tag)
        kept_from = position
    return "".join([*kept, text[kept_from:]]).strip()


def _holds_fields(value: object) -> bool:
    """Whether it has an object's fields, unlike the `[1]` or `{}` that prose may contain."""
    if isinstance(value, list):
        return any(isinstance(item, dict) for item in value)
    return bool(value)


def _read_value(text: str, position: int) -> _ParseResult:
    """Rewrites the value at `position` as strict JSON, token by token, and loads it."""
    tokens: list[str] = []
    closers: list[str] = []
    resume_at = position + 1
    while token := _TOKEN.match(text, position):
        position = token.end()
        if token["end"] is not None:
            # Close unclosed braces, but not an unclosed list, which may have lost items.
            if "]" in closers:
                break
            return _load([*tokens, *closers], token.start("end"))
        # After a failure, resume inside the last string: a stray quote may have opened it.
        resume_at = token.start("string") + 1 if token["string"] else position
        strict = _strict_token(token)
        if strict in _CLOSER:
            closers.append(_CLOSER[strict])
        elif strict in ("}", "]"):
            if closers.pop() != strict:
                break
            if tokens[-1] == ",":
                tokens.pop()
        tokens.append(strict)
        if not closers:
            return _load(tokens, position)
    return _ParseResult(None, resume_at, _has_key(tokens))


def _load(tokens: list[str], resume_at: int) -> _ParseResult:
    try:
        return _ParseResult(json.loads(" ".join(tokens), strict=False), resume_at)
    except (ValueError, RecursionError):
        return _ParseResult(None, resume_at, _has_key(tokens))


def _has_key(tokens: list[str]) -> bool:
    # Count only keys that were quoted, so `{name: str}` in prose isn't taken for a broken answer.
    return any(mark == ":" and key.startswith('"') for key, mark in pairwise(tokens))


def _strict_token(token: re.Match[str]) -> str:
    if token["string"]:
        return '"' + _ESCAPE_OR_QUOTE.sub(_strict_escape, token["string"][1:-1]) + '"'
    if token["key"]:
        return f' "{token["key"]}"'
    return _PYTHON_WORDS.get(token["scalar"], token["scalar"]) or token["mark"]


def _strict_escape(found: re.Match[str]) -> str:
    written = found[0]
    if written == '"':
        return '\\"'
    if written == "\\'":
        return "'"
    if len(written) > 2 or written[1] in '"\\/bfnrt':
        return written
    return "\\" + written  # an escape JSON lacks, like a regex's \d, keeps its backslash
