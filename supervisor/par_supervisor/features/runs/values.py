"""The check on each value that a client or an agent gives a run to store."""

import json
from typing import Any

from par_supervisor.bodies import LARGE
from par_supervisor.bodies.json_text import Unstorable, compact, few_members, pruned, repaired
from par_supervisor.bodies.offload import offload
from par_supervisor.bodies.outline import Span, kind_of, load
from par_wire.errors import AgentError

LARGEST_METADATA = 16 * 1024


def as_json(value: Any, limit: int) -> bytes:
    """The value as JSON to store. Raises if it is too large, or could not be read back."""
    try:
        data = compact(value)
    except Unstorable as error:
        raise _unstorable(error) from None
    _check_size(len(data), limit)
    return data


async def from_worker(value: bytes, limit: int) -> bytes:
    """The same for JSON that came over a worker's link."""
    _check_size(len(value), limit)
    try:
        return await offload(repaired, value) or value
    except ValueError as error:
        raise _unstorable(error) from None


def split_run_request(body: bytes, limit: int) -> tuple[bytes, bytes | None]:
    """A large request for a run, as a small one without its input, and that input."""
    try:
        if (encoding := json.detect_encoding(body)) != "utf-8":
            body = body.decode(encoding, "surrogatepass").encode(errors="surrogatepass")
        request = load(body)
        if (fields := few_members(request)) is None:
            if kind_of(request) is dict:
                raise _too_many_fields()
            return json.dumps(pruned(request)).encode(), None
        input = fields.pop("input", None)
        data = None if input is None else as_json(input, limit)
        if isinstance(metadata := fields.get("metadata"), Span) and metadata.kind is dict:
            _check_size(metadata.end - metadata.start, LARGEST_METADATA)
        envelope = json.dumps({key: pruned(value, 0) for key, value in fields.items()}).encode()
    except (ValueError, RecursionError):
        message = "The body is not valid JSON. Send one JSON object."
        raise AgentError("malformed_json", message) from None
    if len(envelope) > 4 * LARGE:
        raise _too_many_fields()
    return envelope, data


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        message = f"This is {size:,} bytes of JSON, and the limit is {limit:,}. Send less."
        raise AgentError("too_large", message, 413)


def _unstorable(error: ValueError) -> AgentError:
    message = (
        f"This can't be stored as JSON: {error}. "
        "Send whole Unicode characters, nested fewer than 200 deep."
    )
    return AgentError("invalid_input", message, 422)


def _too_many_fields() -> AgentError:
    message = "Invalid input. Only `input` may be large: put the export's arguments there."
    return AgentError("invalid_input", message, 422)
