"""An agent that tries whatever the test sends it."""

import asyncio
import os
import resource
import socket
import subprocess
from pathlib import Path

from fastapi import FastAPI, Request

from par_worker import AgentError, Context

app = FastAPI()
TOOLS = {"os": os, "Path": Path, "socket": socket, "subprocess": subprocess, "resource": resource}


@app.get("/headers")
def headers(request: Request):
    return request.headers.items()


def attempt(code: str, ctx: Context):
    def wait(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, ctx.runtime.loop).result()

    try:
        return {"value": eval(code, TOOLS | {"ctx": ctx, "wait": wait})}
    except (OSError, AgentError) as error:
        return {"denied": type(error).__name__}


def who(ctx: Context):
    return [ctx.caller.agent, ctx.caller.principal]


async def relay(agent: str, ctx: Context):
    return await ctx.call(agent, "who")


def leak(chosen: bool = False):
    key = os.environ["API_KEY"]
    print("printing", key)
    raise AgentError("bad_key", f"bad {key}", 400, {"key": [key]}) if chosen else ValueError(key)
