"""Asks the model for a fix, when no rule and no lesson has one."""

import asyncio
import re
from typing import Literal

from pydantic import BaseModel, ValidationError

from par_builder.examples import brief
from par_builder.failure import Failure
from par_builder.files import previews, text_of
from par_builder.prompts import ask, prompt, user
from par_builder.repair.merge import merge_rewrite
from par_builder.repair.records import Case, ErrorReport
from par_builder.settings import settings_of
from par_worker import Context

_FENCED = re.compile(r"\s*```\w*\n(.*)\n```\s*", re.DOTALL)


class Advice(BaseModel):
    fault: Literal["code", "input"] = "code"
    root_cause: str = ""
    suggested_fix: str = ""
    code: str


async def ask_for_fix(
    ctx: Context, case: Case, file: str, failure: Failure, attempts: list[ErrorReport]
) -> Advice | None:
    """The model's advice, with the whole new file as `code`. None if it was unreadable."""
    source = text_of(case.project, file)
    mergeable = file.endswith(".py") and failure.error_type != "SyntaxError"
    data = {name: it for name, it in case.project.items() if not name.endswith((".py", ".yaml"))}
    tried = [f"{each.diff}{each.outcome}: {each.reason or ''}" for each in attempts if each.diff]
    text = prompt(
        "fix",
        file=file,
        source=source,
        code_wanted="the whole file, or only the changed functions with any new imports"
        if mergeable
        else "the whole file",
        forbidden=", ".join(settings_of(ctx).forbidden_apis),
        purpose=case.purpose or "(not given)",
        error=failure.trace or f"{failure.error_type}: {failure.message}",
        inputs=brief(case.inputs, 2000),
        keys=brief(failure.keys[:100], 2000),
        files=previews(data),
        attempts="\n".join(tried) or "(none)",
    )
    parsed = (await ask(ctx, [user(text)], Advice)).parsed
    try:
        is_input = isinstance(parsed, dict) and parsed.get("fault") == "input"
        advice = Advice.model_validate(parsed | {"code": ""} if is_input else parsed)
    except ValidationError:
        return None
    if fenced := _FENCED.fullmatch(advice.code):
        advice.code = fenced[1] + "\n"
    if mergeable:
        advice.code = await asyncio.to_thread(merge_rewrite, source, advice.code)
    return advice
