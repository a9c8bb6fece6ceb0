"""Sends a message along its route, and along another if that agent is down."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from par_router.choice import choose, stand_ins
from par_router.rendering import question_in, render
from par_router.request import Request
from par_router.settings import Route, read_settings
from par_router.turn import Turn, artifacts_in
from par_worker import AgentError, CallError, Context
from par_worker.model import Usage

Item = dict[str, Any]

_USAGE = TypeAdapter(Usage)
# Statuses that blame the router's own call, so they are not relayed as the target's answer.
_OWN_FAULTS = (401, 403, 404)


class Routed(BaseModel):
    agent: str
    reason: str
    text: str
    result: Any
    artifacts: list[Any]
    question: str | None
    fell_back: bool
    usage: Usage


async def deliver(
    request: Request, ctx: Context, *, stream: bool
) -> AsyncGenerator[Item | Routed, None]:
    """Yields the choice, then the agent's items if `stream` is set, and last the answer."""
    settings = read_settings(ctx.settings)
    turn = Turn(request, settings, ctx)
    await turn.load()
    choice = await choose(request, turn.history, settings, ctx)
    name, notice, wasted = choice.route, "", Usage()
    others = stand_ins(choice, request.message, turn.history, settings)
    while True:
        target = settings.routes[name]
        yield {"type": "route", "agent": target.agent, "text": notice or choice.reason}
        call = _Call(ctx, target, await turn.input_for(name))
        with relayed_errors():
            try:
                async with aclosing(call.run(stream)) as items:
                    async for item in items:
                        yield item
                break
            except CallError as error:
                if name == settings.default or not _is_down(error):
                    raise
                name, wasted = next(others), wasted + _usage_of(error.details)
                stand_in = settings.routes[name].agent
                notice = f"{target.agent} is unavailable ({error.code}), so {stand_in} answered."
    warning = await turn.save(name, call.result)
    yield Routed(
        agent=target.agent,
        reason=" ".join(filter(None, [choice.reason, notice, warning])),
        text=f"{notice}\n\n{render(call.result)}" if notice else render(call.result),
        result=call.result,
        # Repeated at the top level, where `call --write` looks for them.
        artifacts=artifacts_in(call.result),
        question=question_in(call.result),
        fell_back=bool(notice),
        usage=ctx.model.usage + wasted + _usage_of(call.result),
    )


@contextmanager
def relayed_errors() -> Iterator[None]:
    """Gives the caller an agent's refusal with its own code and status."""
    try:
        yield
    except CallError as error:
        if error.status in _OWN_FAULTS:
            raise
        message = f"{error.agent}: {error.message}"
        raise AgentError(error.code, message, error.status, error.details) from None


class _Call:
    """A call along a route. Its `result` is set when `run` ends."""

    def __init__(self, ctx: Context, target: Route, given: Any) -> None:
        self._ctx, self._target, self._given = ctx, target, given
        self.result: Any = None

    async def run(self, stream: bool) -> AsyncGenerator[Item, None]:
        agent, export = self._target.agent, self._target.export
        if stream:
            items = self._ctx.stream(agent, f"{export}_stream", self._given)
            try:
                async with aclosing(items):  # type: ignore[type-var]  # It is a generator.
                    async for item in items:
                        if not (isinstance(item, dict) and "type" in item):
                            yield {"type": "item", "value": item}
                        elif item["type"] == "result":
                            self.result = {key: item[key] for key in item if key != "type"}
                        else:
                            yield item
            except CallError as error:
                if error.code != "unknown_export":
                    raise
            else:
                if self.result is None:
                    message = f"{agent}'s {export}_stream gave no `result` item. Call `route`."
                    raise AgentError("no_result", message, status=502)
                return
        self.result = await self._ctx.call(agent, export, self._given)


def _is_down(error: CallError) -> bool:
    """Whether the agent is unavailable. A refusal or a spent budget is a real answer."""
    return error.status in (502, 503, 504) or error.code in ("unknown_agent", "overloaded")


def _usage_of(result: Any) -> Usage:
    try:
        return _USAGE.validate_python(result.get("usage") if isinstance(result, dict) else None)
    except ValidationError:
        return Usage()
