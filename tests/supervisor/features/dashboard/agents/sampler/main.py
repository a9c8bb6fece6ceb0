import asyncio
import base64
import os
from typing import Literal

from pydantic import BaseModel

from par_worker import AgentError, Context

SVG = b'<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30" onload="top.injected=1"/>'


class Place(BaseModel):
    city: str


class Tree(BaseModel):
    label: str
    children: list["Tree"] = []


def echo(
    text: str,
    number: int,
    place: Place,
    colour: Literal["red", "green"] = "red",
    loud: bool = True,
    ratio: float = 0.5,
    tags: list[str] | None = None,
):
    """Gives back its <b>arguments</b>."""
    return locals()


async def draw(gate: str, ctx: Context, fail: bool = False):
    """Goes on once the workspace has a file named `gate`."""
    yield {"type": "stdout", "text": "<b>before</b> the gate\n"}
    while not (ctx.workspace / gate).exists():
        await asyncio.sleep(0.02)
    if fail:
        raise AgentError("out_of_ink", "The pen is <i>dry</i>.")
    image = {"mime_type": "image/svg+xml", "base64": base64.b64encode(SVG).decode()}
    yield {"type": "image", **image}
    yield {"type": "result", "images": [image], "verdict": "drawn"}


def say(text: str, times: int = 1):
    for number in range(times):
        print(text, number, flush=True)
    return text


def anything(request: dict):
    return request


def tree(request: Tree):
    return request


async def ask(ctx: Context):
    return (await ctx.model.complete([{"role": "user", "content": "Hi"}])).text


def crash():
    print("<u>last words</u>", flush=True)
    os._exit(3)
