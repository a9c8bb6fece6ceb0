"""Reads the model's reply into files. Whatever else it claims, such as `checks`, is dropped."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError, field_validator

from par_coder.paths import clean_path, is_python
from par_coder.request import Task
from par_worker.edits import EditFailed, apply_edit, with_line_endings
from par_worker.files import folder_clash
from par_worker.model import Reply
from par_worker.model.parsing import strip_thinking
from par_worker.settings import list_problems

MAX_ARTIFACTS = 50
NO_CHANGES = "the reply changes no file; write the code, and list any guesses in assumptions"


def _closed(**properties: object) -> dict[str, Any]:
    """An object schema with exactly these fields, which providers' strict modes require."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_ARTIFACT = _closed(filename=_TEXT, language=_TEXT, code=_TEXT)
_EDIT = _closed(filename=_TEXT, old=_TEXT, new=_TEXT, all={"type": "boolean"})


def reply_schema(may_edit: bool, may_read: bool, may_ask: bool) -> dict[str, Any]:
    """Has only the fields that apply, because a small model fills in every field it is offered."""
    fields = {
        "plan": _TEXT,
        "read": may_read and _TEXTS,
        "edits": may_edit and {"type": "array", "items": _EDIT},
        "artifacts": {"type": "array", "items": _ARTIFACT},
        "assumptions": _TEXTS,
        "question": may_ask and _TEXT,
    }
    return _closed(**{name: shape for name, shape in fields.items() if shape})


class MalformedReply(Exception):
    """The reply can't be read into files. The message tells the model why."""


@dataclass(frozen=True)
class Answer:
    """Whole files, with the edits applied. With none, it has names to `read` or a `question`."""

    plan: str | list[str]
    assumptions: list[str]
    files: dict[str, str]
    read: Sequence[str] = ()
    question: str | None = None


class _Artifact(BaseModel):
    filename: str
    code: str
    language: str | None = None


class _Edit(BaseModel):
    filename: str
    old: str
    new: str
    all: bool = False


class _Body(BaseModel):
    plan: str | list[str] = ""
    artifacts: list[_Artifact] = []
    edits: list[_Edit] = []
    assumptions: list[str] = []
    read: list[str] = []
    question: str | None = None

    @field_validator("artifacts", "edits", "assumptions", "read", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        return ([value] if isinstance(value, str) else value) if value else []


def read_answer(reply: Reply, task: Task, hidden: Collection[str] = ()) -> Answer:
    """`hidden` names the supplied files that the model has not seen whole."""
    body = _read_body(reply)
    if not body.artifacts and not body.edits:
        question = (body.question or "").strip() or _as_question(body.plan)
        if not body.read and not question:
            raise MalformedReply(NO_CHANGES)
        return Answer(body.plan, body.assumptions, {}, body.read, question)

    files = dict(map(_read_file, body.artifacts))
    if len({name.casefold() for name in files}) < len(body.artifacts):
        raise MalformedReply("two artifacts have the same filename; list each file once")
    if unseen := [name for name in files if name in hidden]:
        raise MalformedReply(f"{unseen[0]} exists, and you have not seen all of it; use edits")
    for number, edit in enumerate(body.edits, start=1):
        try:
            name = clean_path(edit.filename)
            files[name] = _edited(files.get(name, task.texts.get(name)), edit)
        except ValueError as error:
            raise MalformedReply(f"edit {number}, of {edit.filename[:240]}: {error}") from None
    if len(files) > MAX_ARTIFACTS:
        raise MalformedReply(f"the reply must change from 1 to {MAX_ARTIFACTS} files")
    if clash := folder_clash([*files, *task.texts, *task.binaries]):
        raise MalformedReply(f"{clash!r} would be both a file and a folder; rename one")
    return Answer(body.plan, body.assumptions, files)


def _read_body(reply: Reply) -> _Body:
    if reply.finish_reason == "length":
        raise MalformedReply("the reply was cut off by the token limit; write a shorter one")
    if question := _as_question(strip_thinking(reply.text).encode(errors="replace").decode()):
        return _Body(question=question)
    if not isinstance(reply.parsed, dict):
        raise MalformedReply(
            'the reply holds no complete JSON object; in strings, escape " and newlines'
        )
    try:
        body = _Body.model_validate(reply.parsed)
        body.model_dump_json()  # Fails on a lone surrogate, which no file or reply can hold.
    except ValidationError as error:
        raise MalformedReply("; ".join(list_problems(error)[:5])) from None
    except ValueError:
        raise MalformedReply("the reply has a lone surrogate; write valid Unicode") from None
    return body


def _as_question(text: str | list[str]) -> str | None:
    """The text, if it is a short question in prose. Models often ask outside the JSON."""
    is_question = isinstance(text, str) and re.fullmatch(r"[^{]{10,1000}\?", text.strip())
    return str(text).strip() if is_question and "```" not in text else None


def _edited(text: str | None, edit: _Edit) -> str:
    if text is None:
        raise EditFailed("there is no such text file; put a new file in artifacts")
    if edit.all and edit.old.strip():
        # Match whole words only, so that renaming `total` leaves `subtotal` alone.
        before = r"\b" if re.match(r"\w", edit.old) else ""
        after = r"\b" if re.match(r"\w", edit.old[-1]) else ""
        old, new = with_line_endings(text, edit.old, edit.new)
        pattern = re.compile(before + re.escape(old) + after)
        if pattern.search(text):
            return pattern.sub(lambda _: new, text)
    return apply_edit(text, edit.old, edit.new)[0]


def _read_file(artifact: _Artifact) -> tuple[str, str]:
    try:
        name = clean_path(artifact.filename)
    except ValueError as error:
        raise MalformedReply(str(error)) from None
    if is_python(name):
        fenced = re.fullmatch(r"```\w*\n(.*\n)```", artifact.code.strip(), re.DOTALL)
        return name, fenced[1] if fenced else artifact.code
    # Refuse Python under any other suffix, since it would skip every check.
    has_suffix = name.lower().endswith((".py", ".pyw", ".pth"))
    is_labelled = "." not in name and (artifact.language or "").lower() == "python"
    if has_suffix or is_labelled or re.match(r"#!.*python", artifact.code):
        raise MalformedReply(f"{name!r} is Python; end its name with .py")
    return name, artifact.code
