"""Asks the model until its answer passes a check."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from par_builder.prompts import ask, prompt, user
from par_worker import Context
from par_worker.settings import list_problems

Shape = TypeVar("Shape", bound=BaseModel)
_ATTEMPTS = 3


async def ask_until_usable(
    ctx: Context, text: str, shape: type[Shape], check: Callable[[Shape], Awaitable[list[str]]]
) -> tuple[Shape | None, list[str]]:
    """Returns the last answer that fit `shape`, and the problems with the last reply."""
    messages, answer = [user(text)], None
    for _ in range(_ATTEMPTS):
        reply = await ask(ctx, messages, shape)
        try:
            answer = shape.model_validate(reply.parsed)
        except ValidationError as error:
            problems = list_problems(error)[:10]
            if reply.parsed is None:
                problems = ["The reply was cut off, or was not one JSON object."]
        else:
            problems = await check(answer)
        if not problems:
            break
        said = {"role": "assistant", "content": reply.text or "(nothing)"}
        messages += [said, user(prompt("again", problems="\n".join(problems)))]
    return answer, problems
