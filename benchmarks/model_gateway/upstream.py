"""The server that every side calls. It answers at once, so that only the way to it is timed."""

import asyncio
import json
import sys

import uvloop

from par_wire.http.asgi import Receive, Scope, Send
from par_wire.http.host import HttpHost, listen
from par_wire.http.messages import read_body, send_json

MODEL = "gpt-4o-mini"
WORDS = [f" word{number}" for number in range(20)]
USAGE = {"prompt_tokens": 12_500, "completion_tokens": 20, "total_tokens": 12_520}
_ABOUT = {"id": "chatcmpl-1", "created": 1, "model": MODEL}


def _event(choices: list[object], **more: object) -> bytes:
    chunk = {**_ABOUT, "object": "chat.completion.chunk", "choices": choices, **more}
    return b"data: %s\n\n" % json.dumps(chunk).encode()


_MESSAGE = {"role": "assistant", "content": "".join(WORDS)}
_CHOICE = {"index": 0, "message": _MESSAGE, "finish_reason": "stop"}
_REPLY = json.dumps({**_ABOUT, "object": "chat.completion", "choices": [_CHOICE], "usage": USAGE})
_EVENTS = [
    *(_event([{"index": 0, "delta": {"content": word}, "finish_reason": None}]) for word in WORDS),
    _event([{"index": 0, "delta": {}, "finish_reason": "stop"}]),
]
_COUNT = _event([], usage=USAGE)


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    request = json.loads(await read_body(receive, 2**20) or b"{}")
    if not request.get("stream"):
        await send_json(send, _REPLY.encode())
        return
    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    counted = request.get("stream_options", {}).get("include_usage")
    for event in [*_EVENTS, _COUNT] if counted else _EVENTS:
        await send({"type": "http.response.body", "body": event, "more_body": True})
    await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})


async def serve(port: int) -> None:
    await HttpHost(app, lifespan=False).start([listen("127.0.0.1", port)])
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
