"""The agent's own handlers, as FastAPI routes."""

from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from benchmarks.side_by_side.echo.echo_agent import Message, echo, token_events

app = FastAPI()
app.post("/exports/echo")(echo)


@app.post("/exports/tokens")
async def tokens(message: Message) -> StreamingResponse:
    return StreamingResponse(token_events(message), media_type="text/event-stream")
