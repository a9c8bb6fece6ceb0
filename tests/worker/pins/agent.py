"""The code of every pinned project. It uses each part of a worker, and the libraries it pinned."""

import asyncio
import importlib
import sys
from collections.abc import AsyncIterator
from importlib import metadata
from typing import TYPE_CHECKING, Annotated, TypedDict

from pydantic import BaseModel, Field

from par_worker import AgentError, CallError
from par_worker.protos import agent_pb2, agent_pb2_grpc, python_agent_pb2_grpc  # noqa: F401

if TYPE_CHECKING:
    from par_worker import Context

LOADED = asyncio.run(asyncio.sleep(0, "loaded"))


class Line(TypedDict):
    count: int


class Receipt(BaseModel):
    total: int = Field(alias="Total")
    png: bytes


def versions(libraries: list[str], modules: list[str]):
    for module in modules:
        importlib.import_module(module)
    found = {name: metadata.version(name) for name in libraries}
    return found | {"python": f"{sys.version_info.major}.{sys.version_info.minor}"}


def order(lines: list[Line], each: Annotated[int, Field(gt=0, alias="Each")] = 2) -> Receipt:
    return Receipt(Total=each * sum(line["count"] for line in lines), png=b"\x89PNG")


async def count(to: int) -> AsyncIterator[int]:
    for number in range(to):
        yield number


async def relay(agent: str, ctx: "Context"):
    try:
        await ctx.call(agent, "count", {"to": "many"})
    except CallError as error:
        refusal = error.status
    streamed = [item async for item in ctx.stream(agent, "count", {"to": 2})]
    return [await ctx.call(agent, "order", {"lines": []}), streamed, refusal]


def remember(ctx: "Context"):
    ctx.state["calls"] = ctx.state.get("calls", 0) + 1
    return [LOADED, ctx.state["calls"]]


async def job(ctx: "Context"):
    await ctx.run.emit({"type": "progress", "share": float("nan")})
    await ctx.run.save({"png": b"\x89PNG", "share": float("nan")})
    return ctx.run.checkpoint


async def ask(ctx: "Context"):
    messages = [{"role": "user", "content": "Hi"}]
    whole = await ctx.model.complete(messages)
    return [whole.text, "".join([chunk.text async for chunk in ctx.model.stream(messages)])]


async def tool(name: str, arguments: dict, ctx: "Context", timeout: float = 60):
    try:
        listed = [each.name for each in await ctx.tools.list()]
        return [name in listed, await ctx.tools.call(name, arguments, timeout=timeout)]
    except AgentError as error:
        return [type(error).__name__, error.code]


async def nested():
    return asyncio.run(asyncio.sleep(0, "nested"))


def make_app():
    from fastapi import FastAPI, Request, WebSocket

    app = FastAPI(root_path="/api")

    @app.get("/ping")
    def ping(request: Request):
        return request.url_for("ping").path

    @app.get("/refuse")
    def refuse():
        raise AgentError("sold_out", "None are left.", 409)

    @app.websocket("/echo")
    async def echo(socket: WebSocket):
        await socket.accept()
        await socket.send_text(await socket.receive_text())
        await socket.close()

    return app
