"""The builder's exports."""

from collections.abc import AsyncIterator
from typing import Any

from par_builder.generation.pipeline import BuildPipeline
from par_builder.generation.records import Build, BuildRequest
from par_builder.recovery import Recovery, RecoveryRequest, recover
from par_builder.repair.learner import Learner, StoredLesson
from par_builder.review import Review, ReviewRequest, review
from par_builder.settings import pin_settings, settings_of
from par_worker import Context, current_context

# Check the settings at start, so that `config set` refuses a bad one and keeps the old workers.
settings_of(current_context())


async def build(request: BuildRequest, ctx: Context) -> Build:
    """Turn a description into an agent's files, and check them."""
    await pin_settings(ctx)
    pipeline = BuildPipeline(ctx, request)
    async for _ in pipeline.stages():
        pass
    return pipeline.result()


async def build_stream(request: BuildRequest, ctx: Context) -> AsyncIterator[dict[str, Any]]:
    """As `build`, with an item for each stage and each error before the result."""
    await pin_settings(ctx)
    pipeline = BuildPipeline(ctx, request)
    async for item in pipeline.stages():
        yield item
    yield {"type": "result", **pipeline.result().model_dump(mode="json")}


async def execute_with_recovery(request: RecoveryRequest, ctx: Context) -> Recovery:
    """Run a function in python-exec. If it fails, find out why, fix it and run it again."""
    await pin_settings(ctx)
    return await recover(ctx, request)


async def review_trial(request: ReviewRequest, ctx: Context) -> Review:
    """Judge how a deployed agent's call went, and propose the next fix to try."""
    await pin_settings(ctx)
    return await review(ctx, request)


def list_history(ctx: Context) -> dict[str, list[StoredLesson]]:
    """The errors that were fixed for this caller, with their fixes."""
    return {"lessons": Learner(ctx).lessons()}


def clear_history(ctx: Context) -> dict[str, int]:
    """Forget this caller's errors and fixes."""
    return {"cleared": Learner(ctx).clear()}
