"""Puts together what a remote agent sends in answer to one message. No I/O."""

import base64
import sys
from collections.abc import Iterable
from typing import Any

from a2a.types import Artifact, Part, StreamResponse, TaskState, TaskStatus

from par_wire.a2a_parts import INCOMPLETE, is_plain_text, value_of
from par_wire.errors import AgentError

_UNDER_WAY = (
    TaskState.TASK_STATE_UNSPECIFIED,
    TaskState.TASK_STATE_SUBMITTED,
    TaskState.TASK_STATE_WORKING,
)
_WAITING = (TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED)
_COMPLETED = TaskState.TASK_STATE_COMPLETED


class Answer:
    def __init__(self) -> None:
        self.task_id = ""
        self._status = TaskStatus()
        self._artifacts: dict[str, list[Part]] = {}

    @property
    def under_way(self) -> bool:
        return self._status.state in _UNDER_WAY

    @property
    def needs_cancel(self) -> bool:
        return bool(self.task_id) and (self.under_way or self._status.state in _WAITING)

    def add(self, event: StreamResponse) -> list[Part]:
        """Take in one event, and return the parts that it added."""
        new: list[Part] = []
        match event.WhichOneof("payload"):
            case "message":
                self._status = TaskStatus(state=_COMPLETED, message=event.message)
            case "task":
                self.task_id, self._status = event.task.id, event.task.status
                for artifact in event.task.artifacts:
                    known = len(self._artifacts.get(artifact.artifact_id, ()))
                    new += self._keep(artifact, append=False)[known:]
            case "status_update":
                self.task_id, self._status = event.status_update.task_id, event.status_update.status
            case "artifact_update":
                update = event.artifact_update
                self.task_id = update.task_id
                new += self._keep(update.artifact, append=update.append)
        if self._status.state == _COMPLETED and not self._artifacts:
            new += self._keep(Artifact(parts=self._status.message.parts), append=False)
        return new

    def result(self) -> Any:
        """One part gives its value, text in pieces gives the text, and a mixture gives a list."""
        parts = [part for artifact in self._artifacts.values() for part in artifact]
        if len(parts) < 2:
            return item_of(parts[0]) if parts else None
        if all(map(is_plain_text, parts)):
            return "\n".join(map(_text, self._artifacts.values()))
        return [item_of(part) for part in parts]

    def raise_failure(self) -> None:
        state, parts = self._status.state, self._status.message.parts
        if state == _COMPLETED:
            return
        for part in parts:
            match item_of(part):
                case {"error": {"code": str(code), "message": str(text), "status": int(status)}}:
                    if 400 <= status <= 599:
                        raise AgentError(code, text, status, item_of(part)["error"].get("details"))
        name = TaskState.Name(state).removeprefix("TASK_STATE_").lower()
        raise AgentError(f"remote_{name}", _text(parts)[:2000] or f"Its task is {name}.", 502)

    def _keep(self, artifact: Artifact, *, append: bool) -> list[Part]:
        if INCOMPLETE in artifact.metadata:
            message = (
                "It streamed more than it keeps, so items were lost. "
                "Ask for less, or raise its --max-run-events."
            )
            raise AgentError("too_large", message, 502)
        if not append:
            self._artifacts[artifact.artifact_id] = []
        self._artifacts.setdefault(artifact.artifact_id, []).extend(artifact.parts)
        return list(artifact.parts)


def item_of(part: Part) -> Any:
    """A part as a JSON value. A file's URL is passed on, and never fetched."""
    about = {"mime_type": part.media_type, "filename": part.filename}
    if part.HasField("raw"):
        return about | {"base64": base64.b64encode(part.raw).decode()}
    if part.HasField("url"):
        return about | {"url": part.url}
    try:
        return value_of(part, most=sys.maxsize)  # The reply's size is already bounded.
    except ValueError as error:
        message = f"A part of its reply can't be read: {error}. It must send valid JSON."
        raise AgentError("remote_failed", message, 502) from None


def _text(parts: Iterable[Part]) -> str:
    return "".join(part.text for part in parts)
