"""Asks the model for a fix, when no rule and no lesson has one."""

import asyncio
import re
from collections.abc import Sequence

from pydantic import BaseModel, Field, ValidationError

from par_builder.checks import check_syntax
from par_builder.examples import brief
from par_builder.failure import Failure
from par_builder.files import previews, text_of
from par_builder.prompts import ask, prompt, user
from par_builder.repair.merge import merge_rewrite
from par_builder.repair.records import Case, ErrorReport, Fault
from par_builder.repair.view import editable_files, shown_files
from par_builder.settings import forbidden_apis
from par_worker import Context

_FENCED = re.compile(r"\s*```\w*\n(.*)\n```\s*", re.DOTALL)
_REQUESTS = 3


class Rewrite(BaseModel):
    file: str
    code: str


class Advice(BaseModel):
    fault: Fault = "code"
    root_cause: str = ""
    suggested_fix: str = ""
    file: str = ""
    code: str
    also: list[Rewrite] = Field([], max_length=10)

    @property
    def rewrites(self) -> dict[str, str]:
        return {self.file: self.code} | {each.file: each.code for each in self.also}


async def ask_for_fix(
    ctx: Context, case: Case, file: str, failure: Failure, attempts: Sequence[ErrorReport]
) -> tuple[Advice, dict[str, str]] | None:
    """The model's advice, and the whole new text of each file. None if it was unreadable.

    If it names a file that it has not seen whole, it is shown that file and asked again.
    """
    shown, editable = shown_files(case, failure, [file]), editable_files(case)
    for _ in range(_REQUESTS):
        reply = await ask(ctx, [user(_prompt(ctx, case, shown, failure, attempts))], Advice)
        parsed = reply.parsed
        if isinstance(parsed, dict) and parsed.get("fault") in ("input", "environment"):
            parsed = parsed | {"file": "", "code": "", "also": []}
        try:
            advice = Advice.model_validate(parsed)
        except ValidationError:
            return None
        advice.file = advice.file if advice.file and not case.only_file else file
        if unseen := [name for name in advice.rewrites if name in editable and name not in shown]:
            shown += unseen
            continue
        return advice, {
            name: await asyncio.to_thread(_new_text, name, text_of(case.project, name), code)
            for name, code in advice.rewrites.items()
        }
    return None


def _prompt(
    ctx: Context, case: Case, shown: list[str], failure: Failure, attempts: Sequence[ErrorReport]
) -> str:
    others = {name: it for name, it in sorted(case.project.items()) if name not in shown}
    unseen = [name for name in editable_files(case) if name in others]
    data = {name: it for name, it in others.items() if not name.endswith((".py", ".yaml"))}
    access = prompt("may_change_access" if case.may_change_access else "fixed_access")
    return prompt(
        "fix",
        file=shown[0],
        scope=prompt("only_file") if case.only_file else prompt("any_file", access=access),
        sources="\n\n".join(f"--- {name}\n{text_of(case.project, name)}" for name in shown),
        unseen=", ".join(unseen)[:4000] or "(none)",
        forbidden=", ".join(forbidden_apis(ctx, case.has_hosts)),
        purpose=case.purpose or "(not given)",
        error=failure.trace or f"{failure.error_type}: {failure.message}",
        inputs=brief(case.inputs, 2000),
        keys=brief(failure.keys[:100], 2000),
        files=previews(data),
        attempts="\n".join(map(_describe, attempts)) or "(none)",
    )


def _describe(attempt: ErrorReport) -> str:
    diff = attempt.diff[:6000] if attempt.diff else "(no change)\n"
    return f"Cause given: {attempt.root_cause}\n{diff}{attempt.outcome}: {attempt.reason or ''}\n"


def _new_text(name: str, source: str, code: str) -> str:
    if fenced := _FENCED.fullmatch(code):
        code = fenced[1] + "\n"
    if not code.strip():
        return source
    is_mergeable = name.endswith(".py") and check_syntax(name, source) is None
    return merge_rewrite(source, code) if is_mergeable else code
