"""Carries out one attempt at a run, and tells the supervisor when a stopped one is over."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from par_wire.errors import AgentError, timed_out
from par_wire.messages import LARGEST_VALUE, RunBegin, RunEnded
from par_worker._exports.served import ServedExport
from par_worker.context import Context
from par_worker.run import Run

FindExport = Callable[[], ServedExport]
ReadBody = Callable[[int], Awaitable[bytes]]  # Takes the most that it may be.
_TIMEOUT_CHECK = 1.0
_THREAD_POLL = 0.02


async def carry_out(find: FindExport, key: str, ctx: Context, read: ReadBody) -> bytes:
    """The run's output. The handler has a task of its own, as it may refuse to stop."""
    work = asyncio.create_task(_work(find, key, ctx, read))
    try:
        overdue = False
        while not (await asyncio.wait([work], timeout=_TIMEOUT_CHECK))[0] and not overdue:
            overdue = _out_of_time(ctx)
        if ctx.run and ctx.run.steps and ctx.run.steps.failure:
            raise ctx.run.steps.failure
        if ctx.run and _out_of_time(ctx) and not (work.done() and ctx.run.steps):
            raise timed_out(ctx.run.timeout)
        return work.result()
    except BaseException:
        if ctx.run and ctx.run.steps:
            ctx.run.steps.close()
        ctx.cancel()
        work.cancel()
        ctx.runtime.start_task(_report_end(key, work, ctx))
        raise


async def _work(find: FindExport, key: str, ctx: Context, read: ReadBody) -> bytes:
    # The supervisor marks the run as begun only now, so one that got no further stays queued.
    facts = await ctx.runtime.ask_supervisor(RunBegin(key))
    run = ctx.run = Run(ctx, key, facts)
    ctx.depth, size = facts.depth, facts.input_size
    body = await read(size + LARGEST_VALUE)
    body, run.checkpoint = body[:size], json.loads(body[size:] or b"null")
    export = find()
    if not export.declared.has_steps:
        return await _output(export, body, ctx, run)
    steps = await run.load_steps(facts.has_history)
    try:
        output = await _output(export, body, ctx, run)
    except AgentError as error:
        await steps.failed(error, _out_of_time(ctx))
        raise
    finally:
        steps.close()
    steps.succeeded()
    return output


async def _output(export: ServedExport, body: bytes, ctx: Context, run: Run) -> bytes:
    if not (export.streaming or export.may_stream):
        return await export.call(body, ctx)
    last = b"null"
    async with aclosing(export.stream(body, ctx)) as items:
        if result := await anext(items):
            return result
        async for last in items:
            await run.add_item(last)
    return last


def _out_of_time(ctx: Context) -> bool:
    return ctx.timer is not None and ctx.timer.expired()


async def _report_end(key: str, work: asyncio.Task[bytes], ctx: Context) -> None:
    await asyncio.gather(work, return_exceptions=True)
    while ctx.run and ctx.runtime.has_threads(ctx.run):
        await asyncio.sleep(_THREAD_POLL)
    with contextlib.suppress(AgentError):
        await ctx.runtime.ask_supervisor(RunEnded(key))
