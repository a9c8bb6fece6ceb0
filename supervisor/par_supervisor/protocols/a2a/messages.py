"""Reads a message: which export it is for, and that export's input."""

from collections.abc import Collection, Sequence
from typing import Any

from a2a.types import Message, Part, SendMessageRequest
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from a2a.utils.proto_utils import validate_proto_required_fields

from par_supervisor.agents.catalogue import Catalogue
from par_supervisor.protocols.a2a.visits import Visit
from par_supervisor.protocols.schemas import Schema, is_string, root_of
from par_worker.errors import AgentError
from par_worker.remote.parts import DEPTH, EXPORT, is_plain_text, value_of

_USUAL_DEFAULTS = ("invoke", "run")
_DEEPEST = 10**6


def check_required_fields(request: SendMessageRequest) -> None:
    """On an outline of it, since the SDK's check visits every value of its data and metadata."""
    outline, message = SendMessageRequest(), request.message
    if request.HasField("message"):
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


def export_of(request: SendMessageRequest, catalogue: Catalogue) -> str:
    for metadata in (request.message.metadata, request.metadata):
        if EXPORT in metadata:
            if not isinstance(name := metadata[EXPORT], str):
                raise InvalidParamsError("metadata.export must be the id of a skill, as a string.")
            return catalogue.public_export(name).name
    return default_export(catalogue)


def depth_of(request: SendMessageRequest) -> int:
    """Another PAR says how deep its chain of calls is, so that a cycle through both ends."""
    said = request.message.metadata.fields.get(DEPTH)
    return int(said.number_value) if said and 0 < said.number_value < _DEEPEST else 0


def text_parameter(schema: Schema, given: Collection[str] = ()) -> str | None:
    """The one required parameter that is missing; with none missing, the only string."""
    properties = schema.get("properties", {})
    candidates = [name for name in schema.get("required", []) if name not in given] or [
        name for name, field in properties.items() if is_string(field) and name not in given
    ]
    lone = len(candidates) == 1 and is_string(properties.get(candidates[0]))
    return candidates[0] if lone else None


def input_of(parts: Sequence[Part], export: str, visit: Visit) -> Any:
    catalogue = visit.agent.catalogue
    if not all(part.HasField("text") or part.HasField("data") for part in parts):
        raise ContentTypeNotSupportedError(
            "Only text and data parts are taken. Put a file's content in a data part."
        )
    texts = [part.text for part in parts if is_plain_text(part)]
    data = [part for part in parts if not is_plain_text(part)]
    if len(data) > 1:
        raise InvalidParamsError("Send one data part: it is the export's whole input.")
    try:
        value = value_of(data[0]) if data else {}
        value = visit.stand_ins.received(value) if visit.stand_ins else value
    except ValueError as error:
        raise InvalidParamsError(f"The input can't be read: {error}.") from None
    if not texts:
        return value
    if export not in catalogue.reported:
        raise AgentError("unavailable", "This agent has yet to start. Try again shortly.", 503)
    schema, text = root_of(catalogue.reported[export]["input_schema"]), "\n".join(texts)
    if is_string(schema) and not data:
        return text
    if isinstance(value, dict) and (name := text_parameter(schema, value)):
        return value | {name: text}
    fields = ", ".join(schema.get("properties", {}))[:500]
    raise InvalidParamsError(
        f"{export} has no lone string parameter for the text. Send its input as one data part"
        + (f", with the fields: {fields}." if fields else ".")
    )
