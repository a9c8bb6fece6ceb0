"""Two agents for tests of withdrawn rights. `front` waits at a gate, then calls `back`."""

import json

from tests.support.supervisor import write_agent

FRONT = """
import asyncio, os, time
from pathlib import Path
from fastapi import FastAPI, WebSocket
from fastapi.responses import StreamingResponse
from par_worker import CallError, Context

HERE = Path(os.environ["WORKSPACE_PATH"])
if (HERE / "slow").exists():  # Only the next worker starts slowly.
    (HERE / "slow").rename(HERE / "begun")
    while not (HERE / "open").exists():
        time.sleep(0.01)

async def gate():
    (HERE / "begun").touch()
    while not (HERE / "open").exists():
        await asyncio.sleep(0.01)

async def work(ctx: Context, pause: bool = False):
    try:
        await ctx.call("back", "ping")  # So that this worker holds a ticket from now on.
        await (ctx.run.pause({}) if pause else gate())
        await ctx.call("back", "touch", {"name": ctx.agent.name, "key": os.environ.get("KEY")})
    except CallError as error:
        return error.code
    return "done"

async def stream(ctx: Context):
    yield "first"
    yield await work(ctx)

async def follow(ctx: Context):
    try:
        async for _ in ctx.stream("back", "endless"):
            (HERE / "begun").touch()
    except CallError as error:
        return error.code

async def later(ctx: Context, url: str = ""):
    await gate()
    if url:
        return await ctx.call(url, "ping")
    return await ctx.model.complete([{"role": "user", "content": "Hello"}], max_tokens=50)

async def ticket(ctx: Context):
    return (await ctx.runtime.link.request(
        "route", agent="back", principal=ctx.caller.principal, slot=None
    ))["ticket"]

async def publish(ctx: Context):
    return await ctx.publish("news", {"name": ctx.agent.name, "key": None})

app = FastAPI()

@app.get("/download")
async def download():
    async def chunks():
        yield "first\\n"
        await gate()
        yield "second\\n"
    return StreamingResponse(chunks())

@app.websocket("/socket")
async def socket(connection: WebSocket):
    await connection.accept()
    async for text in connection.iter_text():
        await connection.send_text(text)
"""
BACK = """
import asyncio, json
from par_worker import Context

def ping():
    return "pong"

def touch(name: str, key: str | None, ctx: Context):
    (ctx.workspace / name).write_text(json.dumps({"key": key}))

async def endless():
    while True:
        yield "more"
        await asyncio.sleep(0.02)
"""


def _folder(sup, name, version, code, exports, **keys):
    listed = [{"name": each, "handler": f"main:{each}"} for each in exports.split()]
    manifest = json.dumps({"name": name, "version": version, "exports": listed, **keys})
    return write_agent(sup.folder / "agents" / f"{name}-{version}", manifest, code)


def deploy_back(sup):
    subscriptions = [{"topic": "news", "export": "touch"}]
    sup.deploy(
        _folder(sup, "back", "1.0.0", BACK, "ping touch endless", subscriptions=subscriptions)
    )


def front_folder(sup, name, version, **keys):
    exports = "work stream follow later ticket publish"
    return _folder(
        sup, name, version, FRONT, exports, app="main:app", **{"calls": ["back"], **keys}
    )


def deploy_front(sup, name, version="1.0.0", **keys):
    sup.deploy(front_folder(sup, name, version, **keys))


def touched(sup, name):
    """What `back` was given by that front's call after its gate, or None if none arrived."""
    path = sup.workspace("back") / name
    return json.loads(path.read_text()) if path.exists() else None
