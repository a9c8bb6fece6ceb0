"""Reads the model's reply into files. Whatever else it claims, such as `checks`, is dropped."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError, field_validator

from par_coder.paths import clean_path, is_python
from par_worker.files import folder_clash
from par_worker.model import Reply
from par_worker.settings import list_problems

MAX_ARTIFACTS = 50


def _closed(**properties: object) -> dict[str, Any]:
    """An object schema with exactly these fields, which providers' strict modes require."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


_TEXT = {"type": "string"}
SCHEMA = _closed(
    plan=_TEXT,
    artifacts={"type": "array", "items": _closed(filename=_TEXT, language=_TEXT, code=_TEXT)},
    assumptions={"type": "array", "items": _TEXT},
)


class MalformedReply(Exception):
    """The reply can't be read into files. The message tells the model why."""


@dataclass(frozen=True)
class Answer:
    plan: str | list[str]
    assumptions: list[str]
    files: dict[str, str]


class _Artifact(BaseModel):
    filename: str
    code: str
    language: str | None = None


class _Body(BaseModel):
    plan: str | list[str] = ""
    artifacts: list[_Artifact]
    assumptions: list[str] = []

    @field_validator("assumptions", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        return ([value] if isinstance(value, str) else value) if value else []


def read_answer(reply: Reply, supplied: Iterable[str]) -> Answer:
    if reply.finish_reason == "length":
        raise MalformedReply("the reply was cut off by the token limit; write a shorter one")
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
    if not 1 <= len(body.artifacts) <= MAX_ARTIFACTS:
        raise MalformedReply(f"artifacts must list from 1 to {MAX_ARTIFACTS} files")

    files = dict(map(_read_file, body.artifacts))
    if len({name.casefold() for name in files}) < len(body.artifacts):
        raise MalformedReply("two artifacts have the same filename; list each file once")
    if clash := folder_clash([*files, *supplied]):
        raise MalformedReply(f"{clash!r} would be both a file and a folder; rename one")
    return Answer(body.plan, body.assumptions, files)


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
