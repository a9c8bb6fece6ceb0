"""Keeps a large call's arguments from the SDK, which would parse and copy them on the loop."""

import json

from par_supervisor.bodies import LARGE
from par_supervisor.bodies.json_text import check, compact, few_members, pruned
from par_supervisor.bodies.outline import Span, kind_of, load, member
from par_wire.errors import AgentError

_NOT_JSON = b"{"


def split_request(body: bytes) -> tuple[bytes, bytes | None]:
    """A small request for the SDK, and the call's arguments if they are large."""
    try:
        request, arguments = load(body), None
        params = member(request, "params") if kind_of(request) is dict else None
        given = member(params, "arguments") if kind_of(params) is dict else None
        unchecked = len(body)
        if isinstance(given, Span) and given.kind is dict:
            arguments = compact(given)
            unchecked -= given.end - given.start
        if unchecked > LARGE:
            check(body, allow_nan=True)
        if any(kind_of(part) is dict and few_members(part) is None for part in (request, params)):
            raise _too_large()
        # The arguments' short values stay, as the SDK compares headers with them.
        envelope = json.dumps(pruned(request, 3)).encode()
    except (ValueError, RecursionError):
        return _NOT_JSON, None  # The SDK words the refusal.
    if len(envelope) > 8 * LARGE:
        raise _too_large()
    return envelope, arguments


def field_of(arguments: bytes, name: str) -> bytes:
    return compact(member(load(arguments), name))


def _too_large() -> AgentError:
    return AgentError("too_large", "Only a call's `arguments` may be large. Send less.", 413)
