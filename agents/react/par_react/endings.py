"""Outcomes for a run that the model did not end itself."""

import asyncio
from typing import Any

from pydantic import ValidationError

from par_react.actions.control import Finish
from par_react.conversation import Conversation
from par_react.replies import NO_ACTION, ParsedReply, encodable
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
    answer = f"{cause} {error.message}"
    return Outcome(status=status, reason=reason, answer=answer, unknown=[UNKNOWN])


async def ask_for_final_report(
    conversation: Conversation, reason: Reason, remaining: float | None
) -> Outcome:
    """Asks the model for a final report. The status comes from `reason`, whatever it says."""
    status, cause = ENDINGS[reason]
    conversation.tell("last", cause=cause)
    try:
        async with asyncio.timeout(None if remaining is None else remaining * 0.8):
            report = Finish.model_validate({"answer": "", **_fields(await conversation.ask())})
    except (AgentError, TimeoutError, ValidationError):
        report = Finish.model_validate({"answer": ""})
    return Outcome(
        status=status,
        reason=reason,
        answer=encodable(f"{cause} {report.answer or 'The model gave no account of its work.'}"),
        verified=list(map(encodable, report.verified)),
        unknown=list(map(encodable, report.unknown)) or [UNKNOWN],
    )


def _fields(parsed: ParsedReply) -> dict[str, Any]:
    given = next((action.input for action in parsed.actions if action.name == Finish.name), {})
    if parsed.problem == NO_ACTION:
        bare = parse_json(parsed.thought)
        is_report = isinstance(bare, dict) and bare.keys() & {"answer", "verified", "unknown"}
        given = bare if is_report else {"answer": parsed.thought}
    return {key: value for key, value in given.items() if key != "status" and value is not None}
