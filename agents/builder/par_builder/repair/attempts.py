"""One repair, a step at a time: `observe` a run, then `propose` the next fix to run.

Whoever holds the Progress does the running: the builder in python-exec, or a client in a
temporary deployment.
"""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from par_builder.failure import Failure
from par_builder.files import LARGEST_SOURCE, Project, column_names, text_of
from par_builder.repair.analyzer import analyze
from par_builder.repair.diffs import edits_between, unified_diff
from par_builder.repair.judge import fingerprint, python_rejection_reason, regression_reason
from par_builder.repair.learner import Learner, Lesson
from par_builder.repair.model_fix import ask_for_fix
from par_builder.repair.records import Case, Diagnosis, ErrorReport, Fix
from par_builder.repair.rules import fixes_by_rule
from par_builder.settings import settings_of
from par_builder.workflow_checks import check_workflow_project
from par_worker import AgentError, Context
from par_worker.steps import in_step

_NO_MODEL = "No rule or lesson is left, and there is no model: set MODEL_ENDPOINTS and MODEL_NAME."


class Progress(BaseModel):
    format: Literal[1] = 1
    kept: dict[str, str] = {}  # The files as the fixes that helped have left them.
    failure: Failure | None = None  # Of those files.
    errors: list[ErrorReport] = []
    is_pending: bool = False  # The last of `errors` is a fix that has yet to be run.
    tried: list[str] = []
    lessons: list[Lesson] = []


class Repair:
    def __init__(
        self, ctx: Context, case: Case, max_attempts: int, progress: Progress | None = None
    ):
        self.progress = progress or Progress()
        self._ctx = ctx
        self._original = case
        self._max_attempts = max_attempts
        self._learner = Learner(ctx)

    @property
    def changes(self) -> dict[str, str]:
        """The edited files of the version to run next."""
        state = self.progress
        if not state.is_pending:
            return state.kept
        return state.kept | {self._file: state.errors[-1].fix_code or ""}

    @property
    def candidate(self) -> Project:
        return {**self._original.project, **self.changes}

    @property
    def _case(self) -> Case:
        return replace(self._original, project={**self._original.project, **self.progress.kept})

    @property
    def _file(self) -> str:
        case, failure = self._original, self.progress.failure
        frames = failure.frames if failure and not case.only_file else []
        return next((f.file for f in reversed(frames) if f.file in case.project), case.file)

    async def observe(self, failure: Failure | None, *, was_run: bool = True) -> None:
        """Records the candidate's outcome. Fixes are learnt only once a real run has passed."""
        state = self.progress
        if not state.is_pending:
            state.failure = failure
            return
        attempt, before = state.errors[-1], text_of(self._case.project, self._file)
        after, old, changes = attempt.fix_code or "", state.failure, self.changes
        state.is_pending = False
        if old and failure and (reason := regression_reason(old, failure, before, after)):
            attempt.outcome, attempt.reason = "dropped", reason
            return
        attempt.outcome = "progressed" if failure else "fixed"
        state.kept, state.failure = changes, failure
        state.lessons.append(
            Lesson(
                **attempt.model_dump(include={"kind", "root_cause", "suggested_fix"}),
                signature=old.signature if old else "",
                edits=edits_between(before, after),
                learnt_from=attempt.fix_source or "model",
                purpose=self._original.purpose[:500],
            )
        )
        for lesson in state.lessons if failure is None and was_run else ():
            await in_step(self._ctx, "learn", self._learner.learn, lesson)

    async def propose(self) -> bool:
        """Prepares the next fix to run. Returns False if the repair is over."""
        ctx, state, case, file = self._ctx, self.progress, self._case, self._file
        if state.failure is None:
            return False
        source = text_of(case.project, file)
        keys = [*state.failure.keys, *column_names(case.project), *_keys_of(case.inputs)]
        failure = state.failure.model_copy(update={"keys": list(dict.fromkeys(keys))})
        editable = 0 < len(source) <= LARGEST_SOURCE
        by_rule = editable and file.endswith(".py") and failure.file in (file, None)
        fixes = await in_step(ctx, "apply rules", fixes_by_rule, source, failure) if by_rule else []
        diagnosis = analyze(case, failure, fixes)
        if diagnosis.fault != "code":
            return self._end(diagnosis, f"The fault is in the {diagnosis.fault}, not in the code.")
        if not editable:
            reason = f"{file} is not text of up to {LARGEST_SOURCE:,} characters."
            return self._end(diagnosis, reason)
        recall = self._learner.known_fixes
        fixes += await in_step(ctx, "recall fixes", recall, failure.signature, source)
        while len(state.errors) < self._max_attempts:
            fix = next((each for each in fixes if fingerprint(each.code) not in state.tried), None)
            if fix is None:
                if not await in_step(ctx, "find model", lambda: ctx.model.configured):
                    return self._end(diagnosis, _NO_MODEL)
                try:
                    advice = await ask_for_fix(ctx, case, file, failure, state.errors)
                except AgentError as error:
                    return self._end(diagnosis, f"The model could not be asked: {error.message}")
                if advice is None:
                    reason = "The model's reply was unreadable or cut off."
                    dropped = {"fix_source": "model", "outcome": "dropped", "reason": reason}
                    state.errors.append(ErrorReport(**diagnosis.model_dump() | dropped))
                    continue
                said = advice.model_dump(exclude={"code"}, exclude_defaults=True)
                if advice.fault == "input":
                    diagnosis = diagnosis.model_copy(update=said | {"kind": "bad_input"})
                    return self._end(diagnosis, "The model finds the fault in the input.")
                fix = Fix(source="model", code=advice.code, **diagnosis.model_dump() | said)
            if await self._accept(diagnosis, fix, source):
                return True
        return self._end(diagnosis, None)

    async def _accept(self, diagnosis: Diagnosis, fix: Fix, source: str) -> bool:
        state, file = self.progress, self._file
        reason = await self._rejection_reason(source, fix.code)
        state.tried += [fingerprint(source), fingerprint(fix.code)]
        state.errors.append(
            ErrorReport(
                **diagnosis.model_dump() | fix.model_dump(exclude={"source", "code"}),
                fix_code=fix.code,
                diff=unified_diff(file, source, fix.code),
                fix_source=fix.source,
                outcome="dropped" if reason else None,
                reason=reason,
            )
        )
        state.is_pending = reason is None
        return state.is_pending

    async def _rejection_reason(self, before: str, after: str) -> str | None:
        if fingerprint(after) == fingerprint(before):
            return "It changes nothing."
        if fingerprint(after) in self.progress.tried:
            return "It repeats an earlier attempt."
        if self._file.endswith(".py"):
            forbidden = settings_of(self._ctx).forbidden_apis
            return python_rejection_reason(self._file, before, after, forbidden)
        project = {**self._case.project, self._file: after}
        problems = await check_workflow_project(self._ctx, project)
        return f"It fails a check: {' '.join(problems)}" if problems else None

    def _end(self, diagnosis: Diagnosis, reason: str | None) -> bool:
        """Ends the repair, and reports the remaining error unless the last attempt already does."""
        errors = self.progress.errors
        if reason or not errors or errors[-1].outcome != "dropped":
            reason = reason or ("No attempt is left." if errors else "No repair was asked for.")
            errors.append(ErrorReport(**diagnosis.model_dump(), reason=reason))
        return False


def _keys_of(value: object) -> list[str]:
    if isinstance(value, dict):
        return [*list(value)[:500], *_keys_of(list(value.values()))]
    return [key for item in value[:20] for key in _keys_of(item)] if isinstance(value, list) else []
