"""The router's exports."""

from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from par_router.choice import choose
from par_router.rendering import render
from par_router.request import Request
from par_router.settings import Route, read_settings
from par_worker import AgentError, CallError, Context, current_context
from par_worker.model import Usage

_USAGE = TypeAdapter(Usage)
# Statuses that blame the router's own call, so they are not relayed as the target's answer.
_OWN_FAULTS = (401, 403, 404)

# Check the settings at start, so that `config set` refuses a bad one and keeps the old workers.
read_settings(current_context().settings)


class Explanation(BaseModel):
    route: str
    agent: str
    decided_by: str
    reason: str
    usage: Usage


class Routed(BaseModel):
    agent: str
    reason: str
    text: str
    result: Any
    artifacts: list[Any]
    fell_back: bool
    usage: Usage


async def explain(request: Request, ctx: Context) -> Explanation:
    """Say where a message would go and why, without sending it."""
    settings = read_settings(ctx.settings)
    choice = await choose(request, settings, ctx.model)
    agent = settings.routes[choice.route].agent
    return Explanation(**vars(choice), agent=agent, usage=ctx.model.usage)


async def route(request: Request, ctx: Context) -> Routed:
    """Send a message to the right agent, and return its answer with the reason for the choice."""
    settings = read_settings(ctx.settings)
    choice = await choose(request, settings, ctx.model)
    target, default = settings.routes[choice.route], settings.routes[settings.default]
    notice, wasted = "", Usage()
    try:
        try:
            result = await _send(ctx, target, request)
        except CallError as error:
            if target is default or not _is_down(error):
                raise
            notice = f"{target.agent} is unavailable ({error.code}), so {default.agent} answered."
            target, wasted = default, _usage_of(error.details)
            result = await _send(ctx, target, request)
    except CallError as error:
        if error.status in _OWN_FAULTS:
            raise
        message = f"{error.agent}: {error.message}"
        raise AgentError(error.code, message, error.status, error.details) from None
    # The artifacts are repeated at the top level, where `call --write` looks for them.
    artifacts = result.get("artifacts") if isinstance(result, dict) else None
    return Routed(
        agent=target.agent,
        reason=f"{choice.reason} {notice}".strip(),
        text=f"{notice}\n\n{render(result)}" if notice else render(result),
        result=result,
        artifacts=artifacts if isinstance(artifacts, list) else [],
        fell_back=bool(notice),
        usage=ctx.model.usage + wasted + _usage_of(result),
    )


async def _send(ctx: Context, target: Route, request: Request) -> Any:
    return await ctx.call(target.agent, target.export, request.fill(target.input))


def _is_down(error: CallError) -> bool:
    """Whether the agent is unavailable. A refusal or a spent budget is a real answer."""
    return error.status in (502, 503, 504) or error.code in ("unknown_agent", "overloaded")


def _usage_of(result: Any) -> Usage:
    try:
        return _USAGE.validate_python(result.get("usage") if isinstance(result, dict) else None)
    except ValidationError:
        return Usage()
