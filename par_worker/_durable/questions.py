"""Checks what a handler gives to `ask` and `sleep`, and reads an answer as its type."""

import json
import math
from typing import Any

from pydantic import TypeAdapter

from par_wire.messages import LARGEST_QUESTION, LONGEST_WAIT
from par_worker._durable.step import LONGEST_NAME


def check_name(name: Any) -> None:
    if not isinstance(name, str) or not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise ValueError(f"A step's name is text of 1 to {LONGEST_NAME} characters: {name!r:.100}")


def checked_seconds(seconds: Any) -> float:
    """A time that has passed counts as none, as for `asyncio.sleep`."""
    if not isinstance(seconds, int | float) or math.isnan(seconds) or seconds > LONGEST_WAIT:
        raise ValueError(f"A wait is a number of seconds, up to 100 years, not {seconds!r:.100}.")
    return max(0.0, seconds)


class Question:
    """`schema` is a type, a JSON Schema, or None for any answer."""

    def __init__(self, text: str, schema: Any, by: str) -> None:
        if by not in ("caller", "approver"):
            raise ValueError(f'`by` is "caller" or "approver", not {by!r:.100}.')
        if not isinstance(text, str):
            raise TypeError(f"A question is text, not {type(text).__name__}.")
        is_type = schema is not None and not isinstance(schema, dict)
        self._type: TypeAdapter[Any] | None = TypeAdapter(schema) if is_type else None
        self.schema: dict[str, Any] = self._type.json_schema() if self._type else schema or {}
        if (size := len(json.dumps([text, self.schema], allow_nan=False))) > LARGEST_QUESTION:
            raise ValueError(
                f"The question and its schema take {size:,} bytes, and the limit is "
                f"{LARGEST_QUESTION:,}. Show the details with `ctx.run.emit`."
            )

    def read(self, answer: Any) -> Any:
        """Raises ValidationError where the type has a rule that its JSON Schema can't state."""
        return self._type.validate_json(json.dumps(answer)) if self._type else answer
