"""A tool's result as one JSON value."""

import contextlib
import json
from typing import Any


def result_value(blocks: list[Any], structured: Any) -> Any:
    """`blocks` has the value of each piece of content."""
    if structured is None:
        return blocks[0] if len(blocks) == 1 else blocks or None
    # Unwrap {"result": ...}, which servers put around non-objects, unless the text has it too.
    wrapped = isinstance(structured, dict) and list(structured) == ["result"]
    return structured["result"] if wrapped and structured not in blocks else structured


def text_value(text: str) -> Any:
    """The text, or its value if it is a JSON object or array."""
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return text
