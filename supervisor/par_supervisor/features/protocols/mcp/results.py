"""What a call gave, as MCP content."""

import base64
import json
from functools import partial
from typing import Any

from pydantic_core import to_json

from par_supervisor.bodies.json_text import compact, few_members, repaired
from par_supervisor.bodies.outline import kind_of, load, whole


def content_of(output: bytes) -> list[dict[str, str]]:
    """One text block, then a block for each image."""
    images: dict[tuple[str, str], int] = {}
    if kind_of(value := load(output)) is str:
        text = whole(value)
    elif b'"base64"' in output and b'"image' in output:
        without_images = json.loads(output, object_hook=partial(_take_image, images))
        text = json.dumps(without_images, ensure_ascii=False)
    else:
        text = output.decode()
    blocks = [{"type": "image", "mimeType": kind, "data": data} for kind, data in images]
    return [{"type": "text", "text": text}, *blocks]


def rendered(output: bytes) -> tuple[bytes, bytes | None, bool]:
    """For a large output: its blocks as JSON, its repaired form if any, and if it is an object."""
    is_object = output.lstrip()[:1] == b"{"
    return to_json(content_of(output))[1:-1], repaired(output), is_object


def members_of(result: bytes) -> dict[str, bytes]:
    """Each member of a large object, as JSON."""
    return {name: compact(value) for name, value in (few_members(load(result)) or {}).items()}


def error_text(details: bytes, first_line: str) -> bytes:
    """The text of an error with large details, as a JSON string."""
    return json.dumps(f"{first_line}\n{details.decode(errors='replace')}").encode()


def _take_image(numbers: dict[tuple[str, str], int], value: dict[str, Any]) -> dict[str, Any]:
    """Takes an image out of the text that a model reads. One that occurs twice is shown once."""
    match value:
        case {"mime_type": str(kind), "base64": str(data)} if _is_image(kind, data):
            number = numbers.setdefault((kind, data), len(numbers) + 1)
            return value | {"base64": f"(image {number})"}
    return value


def _is_image(kind: str, data: str) -> bool:
    try:
        return kind.startswith("image/") and bool(base64.b64decode(data, validate=True))
    except ValueError:
        return False
