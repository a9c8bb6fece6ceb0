"""Tools that steer the run."""

import json
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from par_react.actions.base import BuiltIn, Output, ToolContext
from par_react.errors import ActionFailed
from par_react.schema import Outcome
from par_worker import AgentError

STATUS_WORDS = {
    **dict.fromkeys(("complete", "done", "success", "ok"), "completed"),
    **dict.fromkeys(("give_up", "failed", "failure", "incomplete"), "gave_up"),
    "budget_exhausted": "gave_up",  # The model may not claim this status itself.
}


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _as_texts(value: object) -> list[str]:
    return [_as_text(each) for each in (value if isinstance(value, list) else [value]) if each]


def _as_status(value: object) -> str:
    word = str(value).lower().replace(" ", "_")
    return STATUS_WORDS.get(word, word)


Texts = Annotated[list[str], BeforeValidator(_as_texts), Field(default_factory=list)]


class Finish(BuiltIn):
    """End with your answer. The status is completed or gave_up. List in verified what you saw
    confirmed, and in unknown what you did not."""

    name = "finish"
    answer: Annotated[str, BeforeValidator(_as_text)]
    status: Annotated[Literal["completed", "gave_up"], BeforeValidator(_as_status)] = "completed"
    verified: Texts
    unknown: Texts

    async def perform(self, context: ToolContext) -> Output:
        return Output("", outcome=Outcome(reason="finished", **self.model_dump()))


class Delegate(BuiltIn):
    """Give a sub-task to a worker that knows only this goal, and can see and change only these
    files and folders. Its steps come out of yours."""

    name = "delegate"
    goal: str = Field(min_length=1)
    paths: Annotated[list[str], BeforeValidator(_as_texts)] = Field(min_length=1)

    async def perform(self, context: ToolContext) -> Output:
        if context.run.max_turns - context.run.turns < 2:
            raise ActionFailed("Too few steps are left for a worker.")
        before = dict(context.project.written)
        try:
            outcome = await context.start_worker(self.goal, context.project.narrowed(self.paths))
        except AgentError as error:
            raise ActionFailed(f"The worker could not start: {error.message}") from None
        after = context.project.written
        changed = sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
        lines = [
            f"The worker ended as {outcome.status}: {outcome.answer}",
            *(f"It verified: {claim}" for claim in outcome.verified),
            *(f"Still unknown: {doubt}" for doubt in outcome.unknown),
            f"Files it changed: {', '.join(changed) or 'none'}",
        ]
        return Output("\n".join(lines), ok=outcome.status == "completed", asked_for=True)
