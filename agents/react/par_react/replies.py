"""Finds the action in a model's reply: a native call, JSON, or XML tags."""

import itertools
import json
import re
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from par_worker.model import Reply
from par_worker.model.parsing import parse_json, strip_thinking

MOST_TRIES = 30
NO_ACTION = "Your reply had no action."
BROKEN = "The JSON in your reply could not be read: a string in it is open or has a stray quote."

_START = re.compile(
    r"""<tool>\s*(?P<tool>[\w.-]+)\s*</tool>\s*(?:<input>\s*(?:```\w*\s*)?)?"""
    r"""|\{(?=\s*(?:["']\w+["']|thought|action)\s*:)"""
)
_INVENTED = r"^[ \t*]*(?:Observation[ *]*:|<observation>)"
_POSSIBLE_END = re.compile(rf"{_INVENTED}|</input>|</tool_call>|\Z", re.MULTILINE | re.IGNORECASE)
_DECORATION = re.compile(r"```\w*\s*$|</?(?:thought|tool_call)>|^Thought:|Action:\s*$")


@dataclass(frozen=True)
class Action:
    name: str
    input: dict[str, Any]
    call_id: str | None = None  # of a native call
    problem: str | None = None

    def __str__(self) -> str:
        shown = self.input.get("path") or next(iter(self.input.values()), "")
        return f"{self.name}({one_line(str(shown), 60)})"


@dataclass(frozen=True)
class ParsedReply:
    thought: str
    message: dict[str, Any]  # what the history keeps of the reply
    actions: list[Action] = field(default_factory=list)
    problem: str = ""
    cut_off: bool = False


def one_line(text: str, width: int) -> str:
    """The text as one short line without control characters, safe to print on a terminal."""
    line = "".join(filter(str.isprintable, " ".join(text[: width * 4].split())))
    return line if len(line) <= width else line[: width - 1] + "…"


def read_reply(reply: Reply) -> ParsedReply:
    text = encodable(strip_thinking(reply.text))
    if not reply.is_whole:
        return ParsedReply("", _assistant_message(f"{text[:200]} [cut off]"), cut_off=True)
    if reply.tool_calls:
        thought = _prose(text)
        calls = [_action(c.name, c.arguments, c.id, c.error) for c in reply.tool_calls]
        # A provider that signs its reasoning checks the text beside it too.
        is_signed = reply.thinking_blocks or "output_items" in reply.provider_fields
        return ParsedReply(
            thought, reply.message | ({} if is_signed else {"content": thought}), calls
        )

    thought, action, problem = _first_action(text)
    if action is None:
        prose = _prose(text)
        return ParsedReply(prose, _assistant_message(prose[:2000] or "[empty]"), problem=problem)
    # Only the action is remembered. Whatever followed it was made up without its result.
    kept = {"thought": thought, "action": action.name, "input": action.input}
    return ParsedReply(thought, _assistant_message(json.dumps(kept, ensure_ascii=False)), [action])


def encodable(text: str) -> str:
    """Replaces lone surrogates, which JSON can carry but UTF-8 can't encode."""
    return text.encode(errors="replace").decode()


def _first_action(text: str) -> tuple[str, Action | None, str]:
    for start in itertools.islice(_START.finditer(text), MOST_TRIES):
        thought, rest = _prose(text[: start.start()]), text[start.end() :]
        if start["tool"]:
            has_input = "<input>" in start[0] and not rest.startswith("</input>")
            given = _object_at(rest) if has_input or rest.startswith("{") else {}
            return thought, None if given is None else _action(start["tool"], given), BROKEN
        found = _object_at("{" + rest)
        if found is None:
            return "", None, BROKEN
        if action := _from_json(found):
            return encodable(str(found.get("thought") or thought)), action, ""
    return "", None, NO_ACTION


def _object_at(text: str) -> dict[str, Any] | None:
    """The object that `text` begins with, and never one from further on."""
    if not text.startswith("{"):
        return None
    if re.match(r"\{\s*\}", text):
        return {}
    # Given a broken object, parse_json moves on to the next JSON fence. An escaped "j" hides
    # the fence from it, and inside a string still reads as a "j".
    text = text.replace("\n```json", "\n```\\u006ason")
    for end in itertools.islice(_POSSIBLE_END.finditer(text), MOST_TRIES):
        if isinstance(found := parse_json(text[: end.start()]), dict):
            return found
    return None


def _from_json(found: dict[str, Any]) -> Action | None:
    name = found.get("action") or found.get("tool")
    key = next((k for k in ("input", "action_input", "arguments", "parameters") if k in found), "")
    if name is None and key:
        name = found.get("name")  # A native call that the server left in the text.
    if not isinstance(name, str):
        return None
    beside = {k: v for k, v in found.items() if k not in ("thought", "action", "tool")}
    given = found[key] if key else beside
    if isinstance(given, str):
        given = _object_at(given) or ({"answer": given} if name == "finish" else given or {})
    if not isinstance(given, dict | None):
        return _action(name, {}, problem="`input` must be an object of named fields.")
    return _action(name, given or {})


def _action(
    name: str, given: dict[str, Any], call_id: str | None = None, problem: str | None = None
) -> Action:
    try:
        to_json({"result": {"steps": [{"action": name, "input": given}]}})  # as the caller gets it
    except ValueError:
        problem = "The input is nested too deeply, or has half of a \\u surrogate pair."
        return Action(encodable(name), {}, call_id, problem)
    return Action(name.strip(), given, call_id, problem)


def _prose(text: str) -> str:
    genuine = re.split(_INVENTED, text, maxsplit=1, flags=re.MULTILINE | re.IGNORECASE)[0]
    return _DECORATION.sub("", genuine.strip()).strip()


def _assistant_message(text: str) -> dict[str, Any]:
    return {"role": "assistant", "content": text}
