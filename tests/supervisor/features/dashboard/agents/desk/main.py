import asyncio
from typing import Any

from pydantic import BaseModel, Field

from par_worker import AgentError, Context
from par_worker.files import Binary


class Line(BaseModel):
    sku: str = Field(min_length=3)
    count: int = Field(1, ge=1)


class Address(BaseModel):
    city: str = Field(min_length=2)
    zip: int | None = None


class Verdict(BaseModel):
    approved: bool
    amounts: list[int] = Field([], description="What to pay, in <i>parts</i>.")
    note: str = Field("", max_length=10)


def sheets(files: dict[str, str | Binary] | None = None, seal: bytes | None = None):
    """Gives the files back."""
    return {"files": files, "seal": seal}


def order(lines: list[Line], ship_to: Address | None = None, fees: dict[str, float] | None = None):
    return locals()


def give(value: Any):
    return value


async def opened(ctx, gate):
    while not (ctx.workspace / gate).exists():
        await asyncio.sleep(0.02)


async def stream(items: Any, ctx: Context, gate: str = ""):
    for item in items:
        yield item
        await opened(ctx, gate)


def fail():
    return {}["<b>key</b>"]


async def refund(order: str, ctx: Context):
    amount = await ctx.run.step("look-up", len, order)
    verdict = await ctx.run.ask("approve", f"Refund {order}?", schema=Verdict, by="approver")
    if verdict.approved:
        await ctx.run.sleep("cool-off", 3600)
    return amount


async def pose(schema: Any, ctx: Context):
    return await ctx.run.ask("pose", "Well?", schema=schema)


async def talk(messages: list[dict[str, Any]], ctx: Context):
    said = [message["content"] for message in messages]
    if said[-1] == "break":
        raise AgentError("broken", "It <b>broke</b>.")
    yield f"**{len(said)}** so far."
    await opened(ctx, said[-1] if said[-1].startswith("gate") else "")
    yield f"\n\n{said[-1]}"
