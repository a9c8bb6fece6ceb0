"""Passes on what the server of an `mcp_server` agent answers: tool results, resources, prompts."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from mcp import MCPError, types
from mcp.server import Server
from pydantic import BaseModel, ValidationError

from par_supervisor.bodies import LARGE
from par_supervisor.bodies.offload import offload
from par_supervisor.bodies.stand_ins import StandIns
from par_supervisor.features.protocols.mcp.results import members_of
from par_wire.errors import AgentError
from par_wire.mcp import RELAYED, SERVER_ERROR

R = TypeVar("R", bound=BaseModel)
Ask = Callable[[str, dict[str, Any]], Awaitable[bytes]]

_TYPES: dict[str, tuple[type[types.RequestParams], type[BaseModel]]] = {
    "resources/list": (types.PaginatedRequestParams, types.ListResourcesResult),
    "resources/templates/list": (types.PaginatedRequestParams, types.ListResourceTemplatesResult),
    "resources/read": (types.ReadResourceRequestParams, types.ReadResourceResult),
    "prompts/list": (types.PaginatedRequestParams, types.ListPromptsResult),
    "prompts/get": (types.GetPromptRequestParams, types.GetPromptResult),
    "completion/complete": (types.CompleteRequestParams, types.CompleteResult),
}
# For each member that may be large: a small value that the SDK accepts, with a place for a mark.
_STAND_INS = {
    "content": '[{"type": "text", "text": "%s"}]',
    "structuredContent": '{"%s": ""}',
    "resources": '[{"uri": "par:", "name": "%s"}]',
    "resourceTemplates": '[{"uriTemplate": "par:", "name": "%s"}]',
    "contents": '[{"uri": "par:", "text": "%s"}]',
    "prompts": '[{"name": "%s"}]',
    "messages": '[{"role": "user", "content": {"type": "text", "text": "%s"}}]',
    "completion": '{"values": ["%s"]}',
}


def add_relays(server: Server[Any], capabilities: list[str], ask: Ask, stand_ins: StandIns) -> None:
    """Answer the methods that the agent's server has. The SDK announces whichever it can answer."""

    async def relay(method: str, _: object, params: types.RequestParams | None) -> BaseModel:
        given = params.model_dump(mode="json", by_alias=True, exclude_none=True) if params else {}
        given.pop("_meta", None)  # It describes the client's own connection.
        try:
            return await read_result(_TYPES[method][1], await ask(method, given), stand_ins)
        except AgentError as error:
            match error.details:
                case {"code": int(code), "data": data} if error.code == SERVER_ERROR:
                    raise MCPError(code, error.message, data) from None
            raise MCPError(types.INTERNAL_ERROR, f"{error.code}: {error.message}") from None

    for method, capability in RELAYED.items():
        if capability in capabilities:
            server.add_request_handler(method, _TYPES[method][0], partial(relay, method))


async def read_result(kind: type[R], output: bytes, stand_ins: StandIns) -> R:
    """The large members of a result reach the client without being parsed on the loop."""
    if len(output) <= LARGE:
        result = json.loads(output)
    else:
        result = {}
        for name, data in (await offload(members_of, output)).items():
            if len(data) <= LARGE // 8:
                result[name] = json.loads(data)
            elif form := _STAND_INS.get(name):
                mark = stand_ins.mark(data, (form[0] + form[-1]).encode())
                result[name] = json.loads(form % mark)
    try:
        return kind.model_validate(result)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        message = f"The MCP server's result is not a valid {kind.__name__}, at {place}."
        raise AgentError("invalid_result", message, 502) from None
