"""An HTTP call to a durable export. It gets the result, or 202 and the run once that waits."""

import json

from par_supervisor.bodies.memory import BODY_MEMORY
from par_supervisor.bodies.transfer import read_request, send_pieces
from par_supervisor.gateway.calls import ExportCall, RunUnfinished
from par_supervisor.gateway.proxy import BETWEEN_EVENTS, AgentRequest
from par_wire.headers import IDEMPOTENCY_KEY
from par_wire.http.events import DONE_EVENT, EVENT_STREAM, item_event
from par_wire.http.messages import JSON, send_json


async def call_as_run(request: AgentRequest, export: str) -> None:
    agent, send, state = request.agent, request.send, request.scope["state"]
    named = (b"x-request-id", request.id.encode())

    async def send_event(event: bytes, more: bool = True) -> None:
        if not state.get(BETWEEN_EVENTS):
            headers = [EVENT_STREAM, (b"cache-control", b"no-cache"), named]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            state[BETWEEN_EVENTS] = True
        await send({"type": "http.response.body", "body": event, "more_body": more})

    with BODY_MEMORY.lease(request.principal, agent.name) as lease:
        async with agent.router.receiving():
            body = await read_request(request.scope, request.receive, agent.router.max_body, lease)
        key = request.headers.get(IDEMPOTENCY_KEY.encode())
        call = ExportCall(
            *(agent, export, body, request.principal, request.id, lease),
            traceparent=request.headers.get(b"traceparent"),
            idempotency_key=None if key is None else key.decode("latin-1"),
        )
        try:
            output = await agent.shared.call_as_run(call, lambda item: send_event(item_event(item)))
        except RunUnfinished as unfinished:
            if state.get(BETWEEN_EVENTS):
                raise
            location = (b"location", f"/v1/runs/{unfinished.details['id']}".encode())
            await send_json(send, json.dumps(unfinished.details).encode(), 202, [location, named])
            return
        if output is None:
            await send_event(DONE_EVENT, more=False)
            return
        headers = [JSON, (b"content-length", b"%d" % len(output)), named]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send_pieces(send, [output], False, lease)
