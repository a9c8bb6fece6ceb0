"""The router's exports."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from pydantic import BaseModel

from par_router.choice import choose
from par_router.conversations import Conversation
from par_router.delivery import Routed, deliver, relayed_errors
from par_router.request import Request
from par_router.settings import read_settings
from par_router.turn import Turn
from par_worker import Context, current_context
from par_worker.model import Usage

# Check the settings at start, so that `config set` refuses a bad one and keeps the old workers.
read_settings(current_context().settings)


class Explanation(BaseModel):
    route: str
    agent: str
    decided_by: str
    reason: str
    usage: Usage


async def explain(request: Request, ctx: Context) -> Explanation:
    """Say where a message would go and why, without sending it."""
    settings = read_settings(ctx.settings)
    turn = Turn(request, settings, ctx)
    await turn.load()
    choice = await choose(request, turn.history, settings, ctx)
    agent = settings.routes[choice.route].agent
    return Explanation(**vars(choice), agent=agent, usage=ctx.model.usage)


async def route(request: Request, ctx: Context) -> Routed:
    """Send a message to the right agent, and return its answer with the reason for the choice."""
    (routed,) = [it async for it in deliver(request, ctx, stream=False) if isinstance(it, Routed)]
    return routed


async def route_stream(request: Request, ctx: Context) -> AsyncIterator[dict[str, Any]]:
    """The same as `route`, with the choice first, then the agent's items, and the result last."""
    async with aclosing(deliver(request, ctx, stream=True)) as items:
        async for item in items:
            yield {"type": "result", **item.model_dump()} if isinstance(item, Routed) else item


async def forget(ctx: Context, conversation_id: str | None = None) -> dict[str, int]:
    """Erase one of the caller's conversations, or all of them, here and in chat."""
    conversation = Conversation(ctx, conversation_id)
    count = await asyncio.to_thread(conversation.forget, all_others_too=conversation_id is None)
    wanted = {} if conversation_id is None else {"conversation_id": conversation_id or "default"}
    for target in read_settings(ctx.settings).routes.values():
        if target.forget:
            with relayed_errors():
                await ctx.call(target.agent, target.forget, wanted)
    return {"forgotten": count}
