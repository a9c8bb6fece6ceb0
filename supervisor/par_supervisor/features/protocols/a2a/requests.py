"""Keeps what is large in a request from the SDK, which converts it in Python, on the loop.

The SDK sees a stand-in for each data part and each large text, and of the metadata only what PAR
reads. The functions here run in a helper process when the request is large.
"""

import contextlib
import json
import resource
import secrets
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import psutil
from a2a.types import Part, SendMessageRequest, a2a_pb2
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from pydantic_core import to_json

from par_supervisor.bodies import LARGE
from par_supervisor.bodies.outline import has_more_values, load
from par_wire.a2a_parts import (
    DEPTH,
    EXPORT,
    JSON,
    MOST_VALUES,
    is_plain_text,
    too_many_values,
    value_of,
    whole_if_exact,
)
from par_wire.errors import AgentError

METHODS = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods_by_name
# By mark: a data part's JSON, or a text in UTF-8.
Received = dict[str, bytes]

_MOST_IN_REQUEST = MOST_VALUES + 1000  # With the envelope's.
_MOST_FOR_SDK = 2000
_LONGEST_TEXT_FOR_SDK = 1024
_KEYS_OF_TEXT = {"text", "kind", "mediaType", "media_type", "filename", "metadata"}
_COMPAT = "data_part_compat"
_NOT_JSON = b"{"
_PARSER_ALLOWANCE = 128 * 2**20


def lighten_json(body: bytes) -> tuple[bytes, Received]:
    received: Received = {}
    try:
        if len(body) > LARGE and has_more_values(load(body), _MOST_IN_REQUEST):
            raise _too_many_values()
        request = json.loads(body, parse_float=lambda text: whole_if_exact(float(text)))
        params = request.get("params", request) if isinstance(request, dict) else None
        if isinstance(params, dict):
            _lighten_params(params, received)
        light = json.dumps(request).encode()
    except (ValueError, RecursionError):
        return body if len(body) <= LARGE else _NOT_JSON, {}  # The SDK words these itself.
    if len(light) > 4 * LARGE or has_more_values(request, _MOST_FOR_SDK):
        raise _envelope_too_large()
    return light, received


def parse_protobuf(data: bytes, method: str) -> Any:
    try:
        return GetMessageClass(METHODS[method].input_type).FromString(data)
    except DecodeError as error:
        raise AgentError("malformed", f"{error}. Use the protos of A2A 1.0.") from None


def lighten_protobuf(data: bytes, method: str) -> tuple[bytes, Received]:
    """Only for a helper process, since it limits the process's memory."""
    received: Received = {}
    try:
        with _memory_limited(2 * len(data) + _PARSER_ALLOWANCE):
            request = parse_protobuf(data, method)
    except (AgentError, MemoryError):
        # Protobuf raises the same error for a lack of memory as for a malformed message.
        message = f"This is malformed, or too large: {too_many_values()}."
        raise AgentError("too_large", message, 413) from None
    request.DiscardUnknownFields()
    holders = [request] if hasattr(request, "metadata") else []
    if isinstance(request, SendMessageRequest):
        parts = request.message.parts
        if len(texts := [part.text for part in parts if is_plain_text(part)]) > 1:
            others = [part for part in parts if not is_plain_text(part)]
            del parts[:]
            parts.extend([*others, Part(text="\n".join(texts))])
        if len(parts) > _MOST_FOR_SDK:
            raise _envelope_too_large()
        holders += [request.message, *parts]
        for part in parts:
            if part.HasField("data"):
                try:
                    part.data.string_value = _mark(to_json(value_of(part)), received)
                except ValueError as error:
                    raise unreadable(error) from None
            elif part.HasField("raw"):
                part.raw = b""  # A file is refused, whatever it holds.
            elif part.HasField("text"):
                part.text = _mark(part.text.encode(), received)
    for holder in (holder for holder in holders if holder.HasField("metadata")):
        kept = {key: holder.metadata[key] for key in (EXPORT, DEPTH) if key in holder.metadata}
        holder.ClearField("metadata")
        holder.metadata.update({key: _shallow(value) for key, value in kept.items()})
    if len(light := request.SerializeToString()) > 4 * LARGE:
        raise _envelope_too_large()
    return light, received


def unreadable(error: ValueError) -> AgentError:
    return AgentError("invalid_input", f"The input can't be read: {error}.")


def _lighten_params(params: dict[str, Any], received: Received) -> None:
    message = params.get("message", params.get("request"))
    message = message if isinstance(message, dict) else {}
    parts = message.get("parts", message.get("content"))  # The second is REST in 0.3.
    parts = parts if isinstance(parts, list) else []
    parts[:] = list(_with_texts_joined(parts))
    parts = [part for part in parts if isinstance(part, dict)]
    for holder in (params, message, *parts):
        if isinstance(metadata := holder.get("metadata"), dict):
            known = (key for key in (EXPORT, DEPTH, _COMPAT) if key in metadata)
            holder["metadata"] = {key: _shallow(metadata[key]) for key in known}
    for part in parts:
        if isinstance(text := part.get("text"), str) and len(text) > _LONGEST_TEXT_FOR_SDK:
            part["text"] = _mark(text.encode(), received)
        for file in (part, part.get("file")):  # A file is refused, whatever it holds.
            for key in ("raw", "bytes", "fileWithBytes"):
                if isinstance(file, dict) and isinstance(file.get(key), str):
                    file[key] = "AA=="
        holder, key = part if "parts" in message else part.get("data"), "data"
        match part, holder:
            # How the SDK sends what is not an object in 0.3.
            case {"metadata": {"data_part_compat": flag}}, {"data": dict(wrapper)} if flag:
                holder, key = wrapper, "value"
        if isinstance(holder, dict) and isinstance(value := holder.get(key), dict | list | str):
            # Sorted, as protobuf would leave it.
            mark = _mark(json.dumps(value, sort_keys=True).encode(), received)
            holder[key] = {mark: ""} if isinstance(value, dict) else mark


def _with_texts_joined(parts: list[Any]) -> Iterator[Any]:
    """The export gets its texts joined by newlines, so the SDK need not convert each of many."""
    for are_texts, group in groupby(parts, _is_plain_text_in_json):
        neighbours = list(group)
        if are_texts:
            yield neighbours[0] | {"text": "\n".join(part["text"] for part in neighbours)}
        else:
            yield from neighbours


def _is_plain_text_in_json(part: Any) -> bool:
    match part:
        case {"text": str()} if part.keys() <= _KEYS_OF_TEXT:
            return JSON not in str(part.get("mediaType", part.get("media_type")))
    return False


def _mark(data: bytes, received: Received) -> str:
    received[mark := f"par-{secrets.token_hex(16)}"] = data
    return mark


def _shallow(value: Any) -> Any:
    """PAR reads only short scalars in metadata, and treats all containers alike."""
    if isinstance(value, str):
        return value[:_LONGEST_TEXT_FOR_SDK]
    return value if value is None or isinstance(value, int | float) else []


@contextlib.contextmanager
def _memory_limited(more: int) -> Iterator[None]:
    """Protobuf can't be parsed in batches, and many small values take many times their size."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    with contextlib.suppress(ValueError, OSError):  # It is already lower, or this is macOS.
        limit = psutil.Process().memory_info().vms + more
        resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def _too_many_values() -> AgentError:
    return AgentError("too_large", f"This is too large: {too_many_values()}.", 413)


def _envelope_too_large() -> AgentError:
    message = (
        f"Apart from its text, data and metadata, a request holds at most {_MOST_FOR_SDK:,} "
        f"values and {4 * LARGE:,} bytes. Send fewer parts."
    )
    return AgentError("too_large", message, 413)
