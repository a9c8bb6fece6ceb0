"""Takes large inputs and outputs past FastAPI, which would parse and copy them on the loop."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from par_supervisor.bodies import LARGE
from par_supervisor.bodies.offload import offload
from par_supervisor.bodies.stand_ins import StandIns
from par_supervisor.bodies.transfer import read_request, replaying, send_pieces
from par_supervisor.features.runs.model import Run, RunPage
from par_supervisor.features.runs.queries import LARGEST_IN_LIST
from par_supervisor.features.runs.service import Runs
from par_supervisor.features.runs.values import split_run_request


async def body_of(request: Request) -> bytes:
    limit = request.app.state.services.settings.max_body
    return await read_request(request.scope, request.receive, limit, request.state.lease)


class RouteWithInput(APIRoute):
    """Moves a large request's `input` to `request.state.input`, as JSON. Otherwise that is None."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_without_input(request: Request) -> Response:
            body, request.state.input = await body_of(request), None
            try:
                if len(body) > LARGE:
                    limit = request.app.state.services.settings.max_body
                    body, request.state.input = await offload(split_run_request, body, limit)
                return await handle(Request(request.scope, replaying(body, request.receive)))
            finally:
                request.state.input = None  # An idle connection keeps its last request's state.

        return handle_without_input


class JsonInPieces(Response):
    """A reply that is sent under the request's lease, without being joined first."""

    def __init__(self, pieces: Sequence[bytes], status: int = 200) -> None:
        length = {"content-length": str(sum(map(len, pieces)))}
        super().__init__(None, status, length, "application/json")
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        await send_pieces(send, self._pieces, False, scope["state"]["lease"])


async def reply_with_values(
    request: Request, reply: BaseModel, shown: Sequence[Run], status: int = 200
) -> Response:
    """Fills in the outputs and pauses that its runs omit, unparsed. A page omits the largest."""
    runs: Runs = request.app.state.runs
    sizes = [(run, name, runs.size_of(run.id, name)) for run in shown for name in run.omitted]
    if isinstance(reply, RunPage):
        sizes = [(run, name, size) for run, name, size in sizes if size <= LARGEST_IN_LIST]
    if not sizes:
        return Response(reply.model_dump_json(), status, media_type="application/json")
    await request.state.lease.cover(sum(size for _, _, size in sizes))
    stand_ins = StandIns()
    for run, name, _ in sizes:
        setattr(run, name, stand_ins.mark(await runs.load(run.id, name) or b"null"))
        run.omitted = []
        await asyncio.sleep(0)
    return JsonInPieces(stand_ins.fill_in(reply.model_dump_json().encode()), status)
