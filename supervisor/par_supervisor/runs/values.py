"""The check on each value that a client or an agent gives a run to store."""

from typing import Any

from pydantic_core import from_json, to_json

from par_worker.errors import AgentError


def as_json(value: Any, limit: int) -> bytes:
    """Only what can be read and sent on again is stored."""
    try:
        data = to_json(value, inf_nan_mode="null")
        from_json(data, cache_strings=False)
    except ValueError as error:
        message = (
            f"This can't be stored as JSON: {str(error)[:200]}. "
            "Send whole Unicode characters, nested fewer than 200 deep."
        )
        raise AgentError("invalid_input", message, 422) from None
    if len(data) > limit:
        message = f"This is {len(data):,} bytes of JSON, and the limit is {limit:,}. Send less."
        raise AgentError("too_large", message, 413)
    return data
