"""The server's tools as exports, and the hidden exports through which MCP clients reach it."""

import json
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from apkg_tools.manifest import Export
from par_wire.errors import AgentError
from par_wire.mcp import RAW, RELAYED, SERVER_ERROR
from par_worker._exports.served import Body, ServedExport
from par_worker._mcp.stdio import Json
from par_worker.context import Context
from par_worker.tools.results import result_value, text_value

Request = Callable[[str, Json], Awaitable[Json]]

_INVALID_PARAMS = -32602
_LONGEST_ERROR = 20_000


class _ServerExport(ServedExport):
    def __init__(self, name: str, request: Request) -> None:
        super().__init__(Export(name=name))
        self._request = request

    async def call(self, body: Body, ctx: Context) -> bytes:
        return json.dumps(await self._guarded(partial(self._result, body), ctx)).encode()

    @abstractmethod
    async def _result(self, body: Body) -> Any: ...


class RelayedMethod(_ServerExport):
    """Takes a method's params, and gives its result."""

    def __init__(self, method: str, request: Request) -> None:
        assert method in RELAYED
        super().__init__(RAW + method, request)
        self._method = method

    async def _result(self, body: Body) -> Any:
        return await self._request(self._method, _object_in(body))


class RawTool(_ServerExport):
    """Takes a tool's arguments, and gives the server's result as it is."""

    def __init__(self, name: str, tool: Json, request: Request) -> None:
        super().__init__(name, request)
        self._tool = tool

    async def _result(self, body: Body) -> Any:
        params = {"name": self._tool["name"], "arguments": _object_in(body)}
        result = await self._request("tools/call", params)
        if result.get("isError"):
            said = "\n".join(str(block.get("text", "")) for block in _blocks(result)).strip()
            message = said[:_LONGEST_ERROR] or "The tool failed, and gave no reason."
            raise AgentError("tool_failed", message, 502, result.get("structuredContent"))
        return result


class ToolExport(RawTool):
    """Checks the arguments, and gives the result as one JSON value."""

    def __init__(self, name: str, tool: Json, request: Request) -> None:
        super().__init__(name, tool, request)
        self._input_schema = _schema(tool.get("inputSchema")) or {"type": "object"}
        self._output_schema = _schema(tool.get("outputSchema"))
        # A result must be an object, so servers put any other value in a field `result`.
        fields = _schema(self._output_schema.get("properties"))
        self._wrapped = list(fields) == ["result"]
        if self._wrapped:
            models = {key: value for key, value in self._output_schema.items() if key == "$defs"}
            self._output_schema = _schema(fields["result"]) | models

    def describe(self) -> Json:
        return super().describe() | {
            "description": str(self._tool.get("description") or ""),
            "input_schema": self._input_schema,
            "output_schema": self._output_schema,
            "mcp": {k: v for k, v in self._tool.items() if k not in ("description", "inputSchema")},
        }

    async def _result(self, body: Body) -> Any:
        self._check(body)
        try:
            result = await super()._result(body)
        except AgentError as error:
            if error.code != SERVER_ERROR:
                raise
            if error.details["code"] == _INVALID_PARAMS:
                raise AgentError("invalid_input", error.message, 422) from None
            raise AgentError("tool_failed", error.message, 502, error.details) from None
        structured = result.get("structuredContent")
        if self._output_schema or self._wrapped:
            match structured:
                case {"result": value} if self._wrapped:
                    return value
                case dict():
                    return structured
        return result_value([_block_value(block) for block in _blocks(result)], structured)

    def _check(self, body: Body) -> None:
        """A schema that the library can't apply, such as one with a JavaScript pattern, passes."""
        from par_worker._program.inputs import InputSchema  # MCP clients never need its library.

        try:
            InputSchema(self._input_schema).check(
                body.encode() if isinstance(body, str) else body or b"{}"
            )
        except AgentError:
            raise
        except Exception:
            return


def _object_in(body: Body) -> Json:
    """A server can't answer a line that it can't parse, so nothing but strict JSON is sent on."""
    try:
        value = json.loads(body or "{}")
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise AgentError("malformed_json", f"Invalid JSON: {error}. Send an object.", 400) from None
    if not isinstance(value, dict):
        raise AgentError("invalid_input", "Invalid input. Send the arguments as an object.", 422)
    return value


def _schema(given: object) -> Json:
    return given if isinstance(given, dict) else {}


def _blocks(result: Json) -> list[Json]:
    content = result.get("content")
    return [each for each in content if isinstance(each, dict)] if isinstance(content, list) else []


def _block_value(block: Json) -> Any:
    """Binary data takes the form that it has in other agents' results."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text_value(text)
        case {"type": "resource", "resource": dict(resource)}:
            block = {"type": "resource", **resource}
    renamed = {"mimeType": "mime_type", "data": "base64", "blob": "base64"}
    return {renamed.get(key, key): value for key, value in block.items()}
