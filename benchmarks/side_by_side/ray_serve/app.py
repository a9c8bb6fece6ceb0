"""The agent's own handlers, as a Ray Serve application."""

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from ray import serve  # type: ignore[import-not-found]

from benchmarks.side_by_side.echo.echo_agent import Message, echo, token_events


def routes() -> FastAPI:
    api = FastAPI()
    api.post("/exports/echo")(echo)

    @api.post("/exports/tokens")
    async def tokens(message: Message) -> StreamingResponse:
        return StreamingResponse(token_events(message), media_type="text/event-stream")

    return api


# 1,024 calls in flight is PAR's limit too. The CPU count only decides what can be scheduled.
@serve.deployment(
    num_replicas=1,
    max_ongoing_requests=1024,
    ray_actor_options={"num_cpus": 0},
    logging_config={"enable_access_log": False},
)
@serve.ingress(routes)
class Echo:
    pass


application = Echo.bind()  # type: ignore[attr-defined]
