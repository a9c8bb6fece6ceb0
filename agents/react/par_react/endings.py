"""Outcomes for a run that the model did not end itself."""

import asyncio
from typing import Any

from pydantic import ValidationError

from par_react.actions.control import Finish
from par_react.conversation import Conversation
from par_react.replies import NO_ACTION, Reading, encodable
from par_react.schema import Outcome, Reason, Status
from par_worker import AgentError
from par_worker.model.parsing import parse_json

ENDINGS: dict[Reason, tuple[Status, str]] = {
    "steps": ("budget_exhausted", "No steps are left."),
    "time": ("budget_exhausted", "No time is left."),
    "tokens": ("budget_exhausted", "No tokens are left."),
    "loop": ("gave_up", "The run was stopped because it kept repeating itself."),
    "unreadable": ("gave_up", "The run was stopped because the replies could not be read."),
    "model_error": ("gave_up", "The run was stopped because the model failed."),
}
UNKNOWN = "Whether the goal was reached."


def after_failure(error: AgentError) -> Outcome:
    reason: Reason = "tokens" if error.code == "budget_exceeded" else "model_error"
    status, cause = ENDINGS[reason]
    return Outcome(
        status=status, reason=reason, answer=f"{cause} {error.message}", unknown=[UNKNOWN]
    )


async def last_word(talk: Conversation, reason: Reason, seconds: float | None) -> Outcome:
    """Ask what was verified and what is unknown. Whatever it says, the run did not complete."""
    status, cause = ENDINGS[reason]
    talk.tell("last", cause=cause)
    try:
        async with asyncio.timeout(seconds):
            report = Finish.model_validate({"answer": "", **_fields(await talk.ask())})
    except (AgentError, TimeoutError, ValidationError):
        report = Finish.model_validate({"answer": ""})
    return Outcome(
        status=status,
        reason=reason,
        answer=encodable(f"{cause} {report.answer or 'The model gave no account of its work.'}"),
        verified=list(map(encodable, report.verified)),
        unknown=list(map(encodable, report.unknown)) or [UNKNOWN],
    )


def _fields(reading: Reading) -> dict[str, Any]:
    given = next((action.input for action in reading.actions if action.name == Finish.name), {})
    if reading.problem == NO_ACTION:
        bare = parse_json(reading.thought)
        is_report = isinstance(bare, dict) and bare.keys() & {"answer", "verified", "unknown"}
        given = bare if is_report else {"answer": reading.thought}
    return {key: value for key, value in given.items() if key != "status" and value is not None}
