"""Reads a message: which export it is for, and that export's input."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

from a2a.types import Message, Part, SendMessageRequest
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from a2a.utils.proto_utils import validate_proto_required_fields
from pydantic_core import from_json, to_json

from par_supervisor.agents.catalogue import Catalogue
from par_supervisor.bodies.offload import offload
from par_supervisor.features.protocols.a2a.context import A2ARequest
from par_supervisor.features.protocols.a2a.inputs import build_input
from par_supervisor.features.protocols.a2a.requests import Received, unreadable
from par_supervisor.features.runs.answers import LARGEST_ANSWER
from par_wire.a2a_parts import DEPTH, EXPORT, is_plain_text, value_of
from par_wire.errors import AgentError
from par_wire.schemas import is_string, root_of

_USUAL_DEFAULTS = ("invoke", "run")
_DEEPEST = 10**6
_LARGEST_ON_LOOP = 8 * 1024


def check_required_fields(params: SendMessageRequest) -> None:
    """Checks a copy without data and metadata, since the SDK would walk all of their values."""
    outline, message = SendMessageRequest(), params.message
    if params.HasField("message"):
        parts = [Part()] if message.parts else []
        outline.message.CopyFrom(
            Message(message_id=message.message_id, role=message.role, parts=parts)
        )
    validate_proto_required_fields(outline)


def default_export(catalogue: Catalogue) -> str:
    public = [name for name, export in catalogue.declared.items() if not export.internal]
    if not public:
        message = "This agent has no public export to offer over A2A. Add one to its agent.yaml."
        raise AgentError("no_exports", message, 404)
    return next((name for name in _USUAL_DEFAULTS if name in public), public[0])


def export_of(params: SendMessageRequest, catalogue: Catalogue) -> str:
    for metadata in (params.message.metadata, params.metadata):
        if EXPORT in metadata:
            if not isinstance(name := metadata[EXPORT], str):
                raise InvalidParamsError("metadata.export must be the id of a skill, as a string.")
            return catalogue.public_export(name).name
    return default_export(catalogue)


def depth_of(params: SendMessageRequest) -> int:
    """Another PAR says how deep its chain of calls is, so that a cycle through both ends."""
    said = params.message.metadata.fields.get(DEPTH)
    return int(said.number_value) if said and 0 < said.number_value < _DEEPEST else 0


async def input_of(parts: Sequence[Part], export: str, request: A2ARequest) -> bytes:
    catalogue, received = request.agent.catalogue, request.received
    if not all(part.HasField("text") or part.HasField("data") for part in parts):
        raise ContentTypeNotSupportedError(
            "Only text and data parts are taken. Put a file's content in a data part."
        )
    texts = [_text_of(part, received) for part in parts if is_plain_text(part)]
    others = [part for part in parts if not is_plain_text(part)]
    if len(others) > 1:
        raise InvalidParamsError("Send one data part: it is the export's whole input.")
    if texts and export not in catalogue.reported:
        raise AgentError("unavailable", "This agent has yet to start. Try again shortly.", 503)
    schema = root_of(catalogue.reported[export]["input_schema"]) if texts else {}
    try:
        data = await _json_of(others[0], received) if others else None
        size = len(data or b"") + sum(map(len, texts))
        return await offload(build_input, data, texts, export, schema, size=size)
    except ValueError as error:
        raise unreadable(error) from None


async def answer_of(parts: Sequence[Part], schema: Any, request: A2ARequest) -> Any:
    """The answer to a question: one data part, or text, which is read as JSON unless text fits."""
    if len(parts) != 1 or not (parts[0].HasField("text") or parts[0].HasField("data")):
        raise InvalidParamsError("Send the answer as one text part or one data part.")
    is_text, data = is_plain_text(parts[0]), await _json_of(parts[0], request.received)
    if len(data) > LARGEST_ANSWER:
        raise InvalidParamsError(f"An answer has at most {LARGEST_ANSWER:,} bytes.")
    if not (is_text and (not schema or is_string(root_of(schema)))):
        with contextlib.suppress(ValueError):  # Text that is no JSON may still fit, as in an enum.
            return from_json(data, allow_inf_nan=False)
    return data.decode(errors="replace")


def _text_of(part: Part, received: Received) -> bytes:
    return received.pop(part.text, part.text.encode())


async def _json_of(part: Part, received: Received) -> bytes:
    """What the caller sent, given what the SDK made of it."""
    if part.HasField("text"):
        return _text_of(part, received)
    if part.ByteSize() > _LARGEST_ON_LOOP:
        value = await asyncio.to_thread(value_of, part)
    else:
        value = value_of(part)
    if (data := _stood_for(value, received)) is not None:
        return data
    # A wrapper of version 0.3, where the SDK has left it on.
    if isinstance(value, dict) and (data := _stood_for(value.get("value"), received)) is not None:
        others = to_json({key: inner for key, inner in value.items() if key != "value"})[1:-1]
        pieces = (b"{", others, b',"value":' if others else b'"value":', data, b"}")
        return await asyncio.to_thread(b"".join, pieces)
    return to_json(value)


def _stood_for(value: Any, received: Received) -> bytes | None:
    mark = next(iter(value)) if isinstance(value, dict) and len(value) == 1 else value
    return received.pop(mark, None) if isinstance(mark, str) else None
