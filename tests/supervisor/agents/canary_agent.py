"""An agent that names its version on every route. With FAULT set, it fails with that status."""

import asyncio
import os
from pathlib import Path

import grpc
from fastapi import FastAPI, WebSocket
from fastapi.responses import JSONResponse

from par_worker import AgentError, CallError, Context

VERSION = (Path(__file__).parent / "VERSION").read_text()
FAULT = int(os.environ.get("FAULT", 0))
app = FastAPI()
assert not Path(f"poison-{VERSION}").exists()


async def who(ctx: Context, user: str | None = None) -> str:
    if FAULT:
        raise AgentError("fault", "As it was told to.", FAULT)
    return VERSION


async def held(ctx: Context) -> str:
    with open("arrivals", "a") as arrivals:
        arrivals.write(".")
    while not Path("released").exists():
        await asyncio.sleep(0.05)
    return await who(ctx)


async def items(ctx: Context):
    yield VERSION
    await who(ctx)


async def variable(name: str) -> list[str | None]:
    return [VERSION, os.environ.get(name)]


async def relay(ctx: Context, agent: str, times: int = 1, user: str | None = None) -> list[str]:
    """Each call's result, or its error's code."""
    results = []
    for _ in range(times):
        try:
            results.append(await ctx.call(agent, "who", {"user": user}))
        except CallError as error:
            results.append(error.code)
    return results


async def attempts(ctx: Context, agent: str) -> list[str]:
    """What comes of a call to that agent, and of a message to its topic."""
    try:
        await ctx.publish(agent, {})
        published = "published"
    except AgentError as error:
        published = error.code
    return [VERSION, *await relay(ctx, agent), published]


async def outside(ctx: Context, port: int) -> list[str | bool]:
    """Whether it gets a model's answer, and a connection to that port."""
    outcomes = await asyncio.gather(_ask_model(ctx), _connect(port), return_exceptions=True)
    return [VERSION, *(outcome is None for outcome in outcomes)]


async def _ask_model(ctx: Context) -> None:
    await ctx.model.complete([{"role": "user", "content": "Hello"}])


async def _connect(port: int) -> None:
    _, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.close()


async def approval(ctx: Context) -> list[str]:
    first = await ctx.run.step("first", lambda: VERSION)
    await ctx.run.ask("go", "Go on?", schema=bool)
    return [first, VERSION]


@app.get("/who")
async def own_route() -> JSONResponse:
    return JSONResponse(VERSION, FAULT or 200)


@app.websocket("/socket")
async def socket(connection: WebSocket) -> None:
    await connection.accept()
    await connection.send_text(VERSION)
    if FAULT:
        raise RuntimeError("As it was told to.")
    await connection.close()


async def own_method(request: bytes, call: grpc.aio.ServicerContext) -> bytes:
    if FAULT:
        await call.abort(grpc.StatusCode.INTERNAL, "As it was told to.")
    return VERSION.encode()


def register(server: grpc.aio.Server) -> None:
    methods = {"Who": grpc.unary_unary_rpc_method_handler(own_method)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("demo.Own", methods)])
