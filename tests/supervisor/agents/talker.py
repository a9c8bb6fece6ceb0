"""The main.py of an agent whose calls never end, on every surface that an agent can have.

Each call leaves a file `began-LABEL` in the workspace, and `ended-LABEL` once it is over.
"""

import asyncio
import contextlib
import os
import time
from pathlib import Path

import grpc
from fastapi import BackgroundTasks, FastAPI, Request, Response, WebSocket
from fastapi.responses import StreamingResponse

from par_worker import CallError, Context

app = FastAPI()
kept = []


async def talk(label):
    """A label that starts with `flood` fills every buffer at once."""
    Path(f"began-{label}").touch()
    size = 500 if "mcp" in label else 2**14  # MCP sends only the start of each item.
    try:
        while True:
            yield os.urandom(size).hex() if label.startswith("flood") else "tick"
            await asyncio.sleep(0 if label.startswith("flood") else 0.02)
    finally:
        Path(f"ended-{label}").touch()


async def version(ctx: Context):
    return ctx.agent.version


async def wait(label: str):
    async for _ in talk(label):
        if os.path.exists(f"release-{label}"):
            break
    return "released"


async def stream(label: str):
    async with contextlib.aclosing(talk(label)) as items:
        async for item in items:
            yield item


async def convert(label: str):
    try:
        await wait(label)
    except asyncio.CancelledError:
        raise RuntimeError("the framework's own error") from None


async def stubborn(label: str):
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await wait(label)


async def block():
    Path("began-block").touch()
    time.sleep(999)


async def relay(ctx: Context, agent: str, export: str, label: str):
    try:
        if export != "stream":
            return await ctx.call(agent, export, {"label": label})
        async for _ in ctx.stream(agent, export, {"label": label}):
            pass
    except CallError as error:
        return {"code": error.code, "message": error.message}


async def abandon(ctx: Context, agent: str, label: str):
    kept.append(ctx.stream(agent, "stream", {"label": label}, timeout=999))
    await anext(kept[-1])


app.post("/wait")(wait)


@app.post("/stream")
async def own_stream(label: str):
    return StreamingResponse(stream(label))


@app.post("/swallow")
async def swallow(label: str):
    with contextlib.suppress(asyncio.CancelledError):
        await wait(label)
    return Response("the framework's own page", 500)


@app.post("/later")
async def later(label: str, tasks: BackgroundTasks):
    tasks.add_task(wait, label)


@app.post("/size")
async def size(request: Request):
    return len(await request.body())


@app.websocket("/socket")
async def socket(socket: WebSocket, label: str):
    await socket.accept()
    if label == "raise":
        raise RuntimeError("a handler's own failure")
    try:
        async with contextlib.aclosing(talk(label)) as items:
            async for item in items:
                await socket.send_text(item)
    finally:
        await socket.close()


async def own_wait(request, context):
    await wait(request.decode())


async def own_stream_rpc(request, context):
    async with contextlib.aclosing(talk(request.decode())) as items:
        async for item in items:
            yield item.encode()


async def refuse(request, context):
    await context.abort(grpc.StatusCode.UNAVAILABLE, "the handler's own answer")


def register(server):
    methods = {
        "Wait": grpc.unary_unary_rpc_method_handler(own_wait),
        "Refuse": grpc.unary_unary_rpc_method_handler(refuse),
        "Stream": grpc.unary_stream_rpc_method_handler(own_stream_rpc),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("demo.Own", methods)])


def serve():
    return app
