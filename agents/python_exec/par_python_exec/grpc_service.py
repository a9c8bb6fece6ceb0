"""The typed PythonAgent service, over the same engine as the exports."""

import base64
import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import grpc
from pydantic import ValidationError
from pydantic_core import from_json

from par_python_exec import exports, models
from par_python_exec.app import engine_for
from par_worker import AgentError, current_context
from par_worker.files import decode_file, encode_file
from par_worker.protos import python_agent_pb2 as pb
from par_worker.protos import python_agent_pb2_grpc as stubs
from par_worker.settings import list_problems


def register(server: grpc.aio.Server) -> None:
    stubs.add_PythonAgentServicer_to_server(PythonAgent(), server)


class PythonAgent(stubs.PythonAgentServicer):
    async def Execute(self, request: pb.ExecuteRequest, context: Any) -> pb.ExecuteResponse:
        return _response(await exports.execute(_request(request), current_context()))

    async def ExecuteStream(
        self, request: pb.ExecuteRequest, context: Any
    ) -> AsyncIterator[pb.ExecuteEvent]:
        ctx = current_context()
        async with aclosing(engine_for(ctx).stream(ctx, _request(request))) as events:
            async for event in events:
                yield _event(event)

    async def GetSessionState(self, request: pb.SessionRequest, context: Any) -> pb.SessionState:
        state = await exports.get_session(current_context(), request.session_id or "default")
        return pb.SessionState(**state.model_dump())

    async def CloseSession(
        self, request: pb.SessionRequest, context: Any
    ) -> pb.CloseSessionResponse:
        answer = await exports.close_session(current_context(), request.session_id or "default")
        return pb.CloseSessionResponse(closed=answer.closed)


def _request(message: pb.ExecuteRequest) -> models.ExecuteRequest:
    try:
        context = from_json(message.context_json or "{}")
    except ValueError as error:
        raise AgentError("malformed_json", f"context_json is not JSON: {error}.") from None
    fields = {
        "code": message.code,
        "session_id": message.session_id or "default",
        "context": context,
        "files": {path: encode_file(data) for path, data in message.files.items()},
        "tier": message.tier or None,
    }
    if message.HasField("timeout"):
        fields["timeout"] = message.timeout
    try:
        return models.ExecuteRequest.model_validate(fields)
    except ValidationError as error:
        problems = "; ".join(list_problems(error)[:10])
        raise AgentError("invalid_input", f"Invalid input. {problems}.", 422) from None


def _image(image: models.Image) -> pb.Image:
    return pb.Image(mime_type=image.mime_type, data=base64.b64decode(image.base64))


def _response(result: models.ExecuteResult) -> pb.ExecuteResponse:
    return pb.ExecuteResponse(
        success=result.success,
        stdout=result.stdout,
        stderr=result.stderr,
        result_json=json.dumps(result.result),
        results_json=json.dumps(result.results),
        images=map(_image, result.images),
        files={path: decode_file(path, content) for path, content in result.files.items()},
        omitted_files=result.omitted_files,
        error=result.error or "",
        error_type=result.error_type or "",
        session_reset=result.session_reset,
        tier=result.tier,
        duration_ms=result.duration_ms,
        patterns=result.patterns,
    )


def _event(event: models.Event) -> pb.ExecuteEvent:
    if isinstance(event, models.ResultEvent):
        return pb.ExecuteEvent(result=_response(event))
    if isinstance(event, models.ImageEvent):
        return pb.ExecuteEvent(image=_image(event))
    if event.type == "stdout":
        return pb.ExecuteEvent(stdout=event.text)
    return pb.ExecuteEvent(stderr=event.text)
