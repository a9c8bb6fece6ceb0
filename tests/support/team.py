"""An agent for plans to call, a short way to write their tasks, and the manual's example."""

from tests.support.supervisor import write_agent
from tests.support.web import format_reply

_MANIFEST = """
name: shop
version: 1.0.0
model: gateway
exports:
  - {name: order, handler: main:order}
  - {name: send, handler: main:send}
  - {name: write, handler: main:write}
  - {name: hidden, handler: main:order, internal: true}
  - {name: meet, handler: main:meet}
  - {name: fail, handler: main:fail}
  - {name: think, handler: main:think}
  - {name: think_durably, handler: main:think, durable: true}
  - {name: hang, handler: main:hang}
  - {name: hang_durably, handler: main:hang, durable: true}
"""
_MAIN = '''
import asyncio

from pydantic import BaseModel

from par_worker import AgentError, Context

two_calls = asyncio.Barrier(2)


class Order(BaseModel):
    email: str
    count: int
    items: list[str]


def note(ctx, line):
    with open(ctx.workspace / "calls", "a") as file:
        print(line, file=file)


async def order(number: int, ctx: Context) -> Order:
    """Look up an order."""
    note(ctx, f"order {number}")
    return Order(email="ada@shop.test", count=2, items=["tea", "{{files}}"])


async def send(to: str, text: str, ctx: Context, copies: int | None = 1) -> dict:
    note(ctx, f"send {to} {text} {copies}")
    return {"text": "Sent."}


async def write(name: str, files: dict[str, str], outcome: str = "passed") -> dict:
    return {"outcome": outcome, "artifacts": [{"filename": name, "code": " ".join(files)}]}


async def meet() -> str:
    await two_calls.wait()
    return "met"


async def fail() -> None:
    raise AgentError("closed", "The shop is closed.", 409)


async def think(ctx: Context) -> dict:
    reply = await ctx.model.complete([{"role": "user", "content": "Think."}])
    return {"text": reply.text, "usage": ctx.model.usage}


async def hang(ctx: Context) -> None:
    note(ctx, "began")
    try:
        await asyncio.Event().wait()
    finally:
        note(ctx, "cancelled")
'''


def write_shop(folder):
    return write_agent(folder, _MANIFEST, _MAIN)


def call(id, export, input=None, **more):
    agent, _, export = export.rpartition(".")
    task = {"id": id, "goal": f"Do {id}", "agent": agent or "shop", "export": export}
    return {**task, "input": input or {}, **more}


def plan(*tasks):
    return {"tasks": list(tasks)}


_PARSER = """\
def parse(line: str) -> tuple[str, str]:
    tag, length, value = line.split(":", 2)
    return tag, value[: int(length)]
"""
_TEST = """\
from tlv import parse


def test_parse() -> None:
    assert parse("a:3:b:c") == ("a", "b:c")
"""


def parser_replies():
    """The model's replies to the planner, research and the coder, for the manual's example."""
    wanted = {"requirements": "Write a tested parser for this format: {{find.answer}}"}
    tasks = plan(
        call("find", "research.research", {"question": "How does the TLV-7 format work?"}),
        call("code", "coder.generate", {"goal_text": "auto", "context": wanted}),
        call("keep", "memory.remember", {"text": "{{find.answer}}"}),
    )
    files = {"tlv.py": _PARSER, "test_tlv.py": _TEST}
    code = {"plan": "", "artifacts": [{"filename": n, "code": it} for n, it in files.items()]}
    return [tasks, format_reply(), code]
