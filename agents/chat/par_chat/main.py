"""Chat's exports."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from par_chat.meaning import embed_message
from par_chat.memory import Exchange, Memory
from par_chat.prompt import Turn, build_messages, latest_that_fit, turns_of
from par_chat.thinking import ThinkingFilter
from par_worker import AgentError, Context, current_context
from par_worker.model import Reply, Usage
from par_worker.model.parsing import strip_thinking
from par_worker.search import NameOrOff, RemoteEmbedder
from par_worker.settings import parse_settings


class Settings(BaseModel):
    """Chat's options. Their defaults are in agent.yaml."""

    model_config = ConfigDict(extra="forbid")

    persona: str
    temperature: float = Field(ge=0, le=2)
    max_tokens: int = Field(ge=1)
    recent_exchanges: int = Field(ge=0, le=10_000)
    history_characters: int = Field(ge=0)
    kept_exchanges: int = Field(ge=0, le=10**9)
    embedder: NameOrOff
    embedding_wait: float = Field(gt=0)


# Check the settings at start, so that `config set` refuses a bad one and keeps the old workers.
parse_settings(Settings, current_context().settings)


class Request(BaseModel):
    message: str = Field(pattern=r"\S", max_length=100_000)
    conversation_id: str | None = Field("default", max_length=200)
    conversation_history: list[Turn] | None = Field(
        None, max_length=10_000, description="Used in place of the stored conversation."
    )
    system: str = Field("", max_length=100_000, description="Instructions, after the persona.")
    retrieve_memories: bool = True
    top_k: int = Field(3, ge=0, le=50, description="How many earlier exchanges to recall.")

    @property
    def conversation(self) -> str:
        return self.conversation_id or "default"


class Answer(BaseModel):
    text: str
    memories: list[Exchange]
    finish_reason: str
    usage: Usage


async def chat(request: Request, ctx: Context) -> Answer:
    """Answer a message, knowing the conversation so far and relevant earlier exchanges."""
    settings = parse_settings(Settings, ctx.settings)
    messages, memories = await _prepare(request, ctx, settings)
    reply = await ctx.model.complete(
        messages, temperature=settings.temperature, max_tokens=settings.max_tokens
    )
    return await _finish(request, ctx, settings, reply, memories)


async def chat_stream(request: Request, ctx: Context) -> AsyncIterator[dict[str, Any]]:
    """The same as `chat`, with the text as the model writes it and the result last."""
    settings = parse_settings(Settings, ctx.settings)
    messages, memories = await _prepare(request, ctx, settings)
    chunks = ctx.model.stream(
        messages, temperature=settings.temperature, max_tokens=settings.max_tokens
    )
    thinking = ThinkingFilter()
    async with aclosing(chunks):
        async for chunk in chunks:
            if chunk.reply:
                reply = chunk.reply
            elif text := thinking.feed(chunk.text):
                yield {"type": "delta", "text": text}
    answer = await _finish(request, ctx, settings, reply, memories)
    if thinking.is_holding:
        yield {"type": "delta", "text": answer.text}
    yield {"type": "result", **answer.model_dump()}


def forget(ctx: Context, conversation_id: str | None = None) -> dict[str, int]:
    """Erase one of the caller's conversations, or all of them."""
    return {"forgotten": Memory(ctx).forget(conversation_id)}


async def _prepare(
    request: Request, ctx: Context, settings: Settings
) -> tuple[list[dict[str, str]], list[Exchange]]:
    """The messages for the model, and the earlier exchanges that they recall."""
    history, memories = await _recall(request, ctx, settings)
    persona = "\n\n".join(filter(None, [settings.persona, request.system]))
    return build_messages(persona, memories, history, request.message), memories


async def _finish(
    request: Request, ctx: Context, settings: Settings, reply: Reply, memories: list[Exchange]
) -> Answer:
    """Stores the exchange, unless the model gave no answer."""
    if not (text := strip_thinking(reply.text)):
        advice = "Raise settings.max_tokens." if reply.finish_reason == "length" else "Try again."
        message = f"The model ended ({reply.finish_reason}) with no answer. {advice}"
        raise AgentError("empty_reply", message, status=502)
    await asyncio.to_thread(
        Memory(ctx).add, request.conversation, request.message, text, settings.kept_exchanges
    )
    return Answer(
        text=text, memories=memories, finish_reason=reply.finish_reason, usage=ctx.model.usage
    )


async def _recall(
    request: Request, ctx: Context, settings: Settings
) -> tuple[list[Turn], list[Exchange]]:
    memory, history = Memory(ctx), request.conversation_history
    if history is None:
        count = settings.recent_exchanges
        history = turns_of(await asyncio.to_thread(memory.recent, request.conversation, count))
    history = latest_that_fit(history, settings.history_characters)
    if not (request.retrieve_memories and request.top_k):
        return history, []
    stored_in_view = len(history) // 2 if request.conversation_history is None else 0
    if await asyncio.to_thread(memory.count) <= stored_in_view:
        return history, []  # There is nothing to recall, so the embedder is left asleep.
    embedder = RemoteEmbedder(ctx, settings.embedder)
    embedding = await embed_message(request.message, memory, embedder, settings.embedding_wait)
    count = request.top_k + len(history)
    found = await asyncio.to_thread(memory.search, request.message, count, embedding)
    in_view = {turn.content for turn in history}
    fresh = [each for each in found if not {each.message, each.reply} <= in_view]
    return history, fresh[: request.top_k]
