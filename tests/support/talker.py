"""An agent that chats, has a webhook and pages, and holds work until it is cancelled."""

from tests.support.supervisor import write_agent

_MANIFEST = """
name: {name}
version: 1.0.0
app: main:app
ui: static
model: {model}
chat: {chat}
exports:
  - {{name: talk, handler: main:talk}}
  - {{name: whole, handler: main:whole}}
  - {{name: lasting, handler: main:lasting, durable: true}}
  - {{name: deaf, handler: main:deaf}}
"""
_MAIN = """
import asyncio
import json

from fastapi import FastAPI, Request, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import StreamingResponse

from par_worker import AgentError, Context

app = FastAPI()
app.add_middleware(CORSMiddleware, allow_origins=["*"])
app.add_middleware(GZipMiddleware, minimum_size=1)


async def hold(ctx, name):
    (ctx.workspace / f"{name}.began").touch()
    try:
        await asyncio.Event().wait()
    finally:
        (ctx.workspace / f"{name}.ended").touch()


async def talk(message: str, ctx: Context):
    if message == "busy":
        raise AgentError("overloaded", "Too busy.", 429)
    yield {"type": "progress", "text": "Thinking"}
    yield "You "
    if message == "break":
        raise RuntimeError("It broke")
    if message.startswith("hold"):
        await hold(ctx, message)
    yield {"type": "delta", "text": f"said {message}"}
    usage = {"input_tokens": 3, "output_tokens": 4}
    yield {"type": "result", "text": f"You said {message}", "usage": usage}


async def whole(messages: list[dict], ctx: Context, max_tokens: int = 0):
    last = messages[-1]["content"]
    if last == "break":
        with open(ctx.workspace / "broken", "a") as file:
            file.write("x")
        raise RuntimeError("It broke")
    if last == "think":
        return (await ctx.model.complete(messages)).text
    return {"count": 1} if last == "mute" else json.dumps([messages, max_tokens])


async def lasting(message: str, ctx: Context, conversation_history: list | None = None):
    if message == "think":
        return (await ctx.model.complete([{"role": "user", "content": message}])).text
    if message == "ask":
        await ctx.run.ask("approve", "Go on?", schema=bool)
    if message.startswith("hold"):
        await hold(ctx, message)
    return {"text": json.dumps([message, conversation_history])}


def deaf(question: str = ""):
    return "what?"


@app.post("/webhook")
async def webhook(request: Request):
    body = await request.body()
    return {"body": body.hex(), "headers": request.headers.items(), "query": request.url.query}


@app.get("/open/forever")
async def forever():
    async def lines():
        yield "first\\n"
        await asyncio.Event().wait()

    return StreamingResponse(lines(), media_type="text/event-stream")


@app.websocket("/open/socket")
async def echo(socket: WebSocket):
    await socket.accept()
    while True:
        await socket.send_text(await socket.receive_text())


@app.get("/open/{rest:path}")
def opened():
    return "OPEN"


@app.get("/secret")
@app.get("/webhook/secret")
def secret():
    return "SECRET"
"""


def write_talker(folder, name="talker", chat="talk", model=False):
    files = {"static/index.html": "<!doctype html><title>talker</title>"}
    manifest = _MANIFEST.format(name=name, chat=chat, model="gateway" if model else "false")
    return write_agent(folder / name, manifest, _MAIN, files)
