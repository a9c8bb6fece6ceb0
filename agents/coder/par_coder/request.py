"""What a caller sends, and the normal form that the prompt and the cache key are made from."""

import hashlib
import json
from base64 import b64encode
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from par_coder.paths import clean_path
from par_coder.settings import Settings
from par_worker import AgentError
from par_worker.files import Binary, decode_files

Goal = Literal["implement_feature", "fix_bug", "refactor_code", "add_tests", "auto"]
MAX_FILES = 1000


class RequestContext(BaseModel):
    model_config = ConfigDict(extra="forbid")

    requirements: str | list[str] = Field("", description="What the code must do.")
    existing_files: list[str] | dict[str, str] = Field(
        [], description="Names of the project's other files, or names with their text."
    )
    constraints: str | list[str] = Field([], description="Rules that the code must keep.")
    dependencies: list[str] = Field([], description="Packages that the code may import.")
    uses_http: bool = Field(False, description="Whether the code may use an HTTP client.")


class Turn(BaseModel):
    role: str
    content: str


class Request(BaseModel):
    goal_text: Goal
    context: RequestContext = RequestContext()
    files: dict[str, str | Binary] = Field({}, description="Relative paths and their content.")
    conversation_history: list[Turn] = Field([], description="Earlier turns, oldest first.")
    allow_question: bool | None = Field(
        None,
        description="Whether the model may ask back. By default it may, unless an agent calls.",
    )
    timeout_ms: int = Field(120_000, gt=0, le=86_400_000)


@dataclass(frozen=True)
class Task:
    """A request in normal form: two that mean the same are equal."""

    goal: Goal
    requirements: str
    constraints: list[str]
    dependencies: list[str]
    other_files: list[str]
    texts: dict[str, str]
    binaries: dict[str, str]  # base64
    history: list[str]
    allow_question: bool

    def key(self, prompt_version: int, model: str) -> str:
        material = json.dumps([vars(self), prompt_version, model], sort_keys=True)
        return hashlib.sha256(material.encode()).hexdigest()


def normalise(request: Request, settings: Settings) -> Task:
    context = request.context
    supplied = dict(request.files)
    if isinstance(context.existing_files, dict):
        supplied = {**context.existing_files, **supplied}
    if max(len(supplied), len(context.existing_files)) > MAX_FILES:
        raise _too_large(f"The request has over {MAX_FILES} files. Send only those that matter.")
    try:
        files = {clean_path(name): it for name, it in sorted(decode_files(supplied).items())}
        named = {clean_path(name) for name in context.existing_files}
    except ValueError as error:
        raise _invalid(f"files: {error}.") from None

    texts = {name: it for name, it in files.items() if isinstance(it, str)}
    task = Task(
        goal=request.goal_text,
        requirements="\n".join(_paragraphs(context.requirements)),
        constraints=sorted(set(_paragraphs(context.constraints))),
        dependencies=sorted(set(_paragraphs(context.dependencies))),
        other_files=sorted(named - files.keys()),
        texts=texts,
        binaries={n: b64encode(it).decode() for n, it in files.items() if isinstance(it, bytes)},
        history=[f"{turn.role}: {turn.content.strip()}" for turn in request.conversation_history],
        allow_question=request.allow_question is not False,
    )
    if not task.requirements and (task.goal in ("implement_feature", "auto") or not texts):
        raise _invalid("context.requirements is empty. Say what the code must do.")
    _check_size(task, settings)
    return task


def _paragraphs(value: str | list[str]) -> list[str]:
    items = [value] if isinstance(value, str) else value
    return [item.replace("\r\n", "\n").strip() for item in items if item.strip()]


def _check_size(task: Task, settings: Settings) -> None:
    texts = [
        task.requirements,
        *task.constraints,
        *task.dependencies,
        *task.history,
        *task.other_files,
        *task.texts.values(),
    ]
    try:
        text_bytes = sum(len(text.encode()) for text in texts)
    except UnicodeEncodeError:
        raise _invalid("The request has a lone surrogate. Send valid Unicode text.") from None
    binary_bytes = sum(len(data) * 3 // 4 for data in task.binaries.values())
    for kind, size, limit in (
        ("text", text_bytes, settings.request_text_bytes),
        ("binary", binary_bytes, settings.request_binary_bytes),
    ):
        if size > limit:
            raise _too_large(
                f"The request has {size} bytes of {kind} content; the limit is {limit}. "
                f"Send only the files that matter, or raise settings.request_{kind}_bytes."
            )


def _invalid(message: str) -> AgentError:
    return AgentError("invalid_input", message, status=422)


def _too_large(message: str) -> AgentError:
    return AgentError("request_too_large", message, status=413)
