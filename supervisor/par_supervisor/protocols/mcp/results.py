"""What a call gave, as MCP content."""

import base64
import json
from typing import Any

from mcp.types import CallToolResult, ImageContent, TextContent

from par_supervisor.protocols.mcp.tools import ExportTool
from par_worker.errors import AgentError

_LONGEST_PROGRESS = 1000


def success(tool: ExportTool, output: bytes) -> CallToolResult:
    value = json.loads(output)
    images = _Images()
    if isinstance(value, str):
        text = value
    elif b'"base64"' in output:
        text = json.dumps(json.loads(output, object_hook=images.take), ensure_ascii=False)
    else:
        text = output.decode()
    return CallToolResult(
        content=[TextContent(text=text), *images.blocks()],
        structured_content=tool.structured(value),
    )


def failure(error: AgentError) -> CallToolResult:
    text = f"{error.code}: {error.message}"
    # An invalid input's message already lists its details.
    if error.details is not None and error.code != "invalid_input":
        text += f"\n{json.dumps(error.details, default=str)}"
    return CallToolResult(content=[TextContent(text=text)], is_error=True)


def progress_message(item: bytes) -> str:
    return item[:_LONGEST_PROGRESS].decode(errors="ignore")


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

    def blocks(self) -> list[ImageContent]:
        return [ImageContent(mime_type=kind, data=data) for kind, data in self._numbers]


def _is_image(kind: str, data: str) -> bool:
    try:
        return kind.startswith("image/") and bool(base64.b64decode(data, validate=True))
    except ValueError:
        return False
