"""What a call gave, as MCP content."""

import base64
import json
from typing import Any

from pydantic_core import to_json

from par_supervisor.bodies.json_text import repaired
from par_supervisor.bodies.outline import kind_of, load, whole


def content_of(output: bytes) -> list[dict[str, str]]:
    """One text block, then a block for each image."""
    images = _Images()
    if kind_of(value := load(output)) is str:
        text = whole(value)
    elif b'"base64"' in output and b'"image' in output:
        text = json.dumps(json.loads(output, object_hook=images.take), ensure_ascii=False)
    else:
        text = output.decode()
    return [{"type": "text", "text": text}, *images.blocks()]


def rendered(output: bytes) -> tuple[bytes, bytes | None, bool]:
    """For a large output: its blocks as JSON, its repaired form if any, and if it is an object."""
    is_object = output.lstrip()[:1] == b"{"
    return to_json(content_of(output))[1:-1], repaired(output), is_object


def error_text(details: bytes, first_line: str) -> bytes:
    """The text of an error with large details, as a JSON string."""
    return json.dumps(f"{first_line}\n{details.decode(errors='replace')}").encode()


class _Images:
    """Takes images out of the text that a model reads. One that occurs twice is shown once."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str], int] = {}

    def take(self, value: dict[str, Any]) -> dict[str, Any]:
        match value:
            case {"mime_type": str(kind), "base64": str(data)} if _is_image(kind, data):
                number = self._numbers.setdefault((kind, data), len(self._numbers) + 1)
                return value | {"base64": f"(image {number})"}
        return value

    def blocks(self) -> list[dict[str, str]]:
        return [{"type": "image", "mimeType": kind, "data": data} for kind, data in self._numbers]


def _is_image(kind: str, data: str) -> bool:
    try:
        return kind.startswith("image/") and bool(base64.b64decode(data, validate=True))
    except ValueError:
        return False
