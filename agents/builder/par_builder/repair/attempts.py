"""One repair, a step at a time: `observe` a run, then `propose` the next fix to run.

Whoever holds the Progress does the running: the builder in python-exec, or a client in a
temporary deployment.
"""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from par_builder.failure import Failure
from par_builder.files import LARGEST_SOURCE, Project, column_names, text_of
from par_builder.repair.analyzer import analyze, is_doubtful
from par_builder.repair.diffs import edits_between, unified_diff
from par_builder.repair.judge import regression_reason
from par_builder.repair.learner import Learner, Lesson
from par_builder.repair.model_fix import ask_for_fix
from par_builder.repair.records import Case, Diagnosis, ErrorReport, Fix, Source
from par_builder.repair.rules import fixes_by_rule
from par_builder.repair.vetting import rejection_reason, version_key
from par_builder.repair.view import editable_files, suspects
from par_worker import AgentError, Context
from par_worker.steps import in_step

_NO_MODEL = "No rule or lesson is left, and there is no model: set MODEL_ENDPOINTS and MODEL_NAME."
_KINDS = {"input": "bad_input", "environment": "unavailable"}


class Progress(BaseModel):
    format: Literal[1] = 1
    kept: dict[str, str] = {}  # The files as the fixes that helped have left them.
    failure: Failure | None = None  # Of those files.
    errors: list[ErrorReport] = []
    is_pending: bool = False  # The last of `errors` is a fix that has yet to be run.
    pending: dict[str, str] = {}  # The files that this fix changes.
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
        return self.progress.kept | self._pending

    @property
    def _pending(self) -> dict[str, str]:
        state = self.progress
        if not state.is_pending:
            return {}
        # Progress from an earlier release has no `pending`: its fix is to the file that failed.
        return state.pending or {self._file: state.errors[-1].fix_code or ""}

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
        attempt, old, files = state.errors[-1], state.failure, self._pending
        before, after, file = self._case.project, self.candidate, self._file
        state.is_pending, state.pending = False, {}
        if old and failure and (reason := regression_reason(old, failure, before, after, file)):
            attempt.outcome, attempt.reason = "dropped", reason
            return
        attempt.outcome = "progressed" if failure else "fixed"
        state.kept, state.failure = state.kept | files, failure
        if len(files) == 1:  # A lesson is replayed on one file.
            [(name, code)] = files.items()
            state.lessons.append(
                Lesson(
                    **attempt.model_dump(include={"kind", "root_cause", "suggested_fix"}),
                    signature=old.signature if old else "",
                    edits=edits_between(text_of(before, name), code),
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
            if not (is_doubtful(failure) and self._has_attempts and await self._has_model()):
                reason = f"The fault is in the {diagnosis.fault}, not in the code."
                return self._end(diagnosis, reason)
            diagnosis = analyze(case, failure, fixes, blame_code=True)
        if not editable:
            reason = f"{file} is not text of up to {LARGEST_SOURCE:,} characters."
            return self._end(diagnosis, reason)
        known = [(file, fix) for fix in fixes] + await self._recall(failure)
        for name, fix in known:
            if self._has_attempts and self._key({name: fix.code}) not in state.tried:
                found = diagnosis.model_copy(update=fix.model_dump(exclude={"source", "code"}))
                if await self._accept(found, fix.source, {name: fix.code}):
                    return True
        return await self._propose_by_model(failure, diagnosis)

    async def _recall(self, failure: Failure) -> list[tuple[str, Fix]]:
        case, recall, known = self._case, self._learner.known_fixes, []
        for name in suspects(case, failure):
            source = text_of(case.project, name)
            fixes = await in_step(self._ctx, "recall fixes", recall, failure.signature, source)
            known += [(name, fix) for fix in fixes]
        return known

    async def _propose_by_model(self, failure: Failure, diagnosis: Diagnosis) -> bool:
        errors = self.progress.errors
        while self._has_attempts:
            if not await self._has_model():
                return self._end(diagnosis, _NO_MODEL)
            try:
                answer = await ask_for_fix(self._ctx, self._case, self._file, failure, errors)
            except AgentError as error:
                return self._end(diagnosis, f"The model could not be asked: {error.message}")
            if answer is None:
                reason = "The model's reply was unreadable or cut off."
                dropped = {"fix_source": "model", "outcome": "dropped", "reason": reason}
                errors.append(ErrorReport(**diagnosis.model_dump() | dropped))
                continue
            advice, files = answer
            said = advice.model_dump(exclude={"file", "code", "also"}, exclude_defaults=True)
            if advice.fault != "code":
                found = diagnosis.model_copy(update=said | {"kind": _KINDS[advice.fault]})
                return self._end(found, f"The model finds the fault in the {advice.fault}.")
            if await self._accept(diagnosis.model_copy(update=said), "model", files):
                return True
        return self._end(diagnosis, None)

    @property
    def _has_attempts(self) -> bool:
        return len(self.progress.errors) < self._max_attempts

    async def _has_model(self) -> bool:
        return await in_step(self._ctx, "find model", lambda: self._ctx.model.configured)

    def _key(self, files: dict[str, str]) -> str:
        return version_key(self._original, self.progress.kept | files)

    async def _accept(self, diagnosis: Diagnosis, source: Source, files: dict[str, str]) -> bool:
        state, project = self.progress, self._case.project
        files = {name: new for name, new in files.items() if new != project.get(name)} or files
        reason = await rejection_reason(self._ctx, self._case, files)
        if reason is None and self._key(files) in state.tried:
            reason = "It repeats an earlier attempt."
        state.tried += [self._key({}), self._key(files)]
        # The diff goes into later prompts, so it must not hold the lines of a data file.
        editable = [name for name in editable_files(self._case) if name in files]
        diffs = [unified_diff(name, text_of(project, name), files[name]) for name in editable]
        first = next(iter(files))
        state.errors.append(
            ErrorReport(
                **diagnosis.model_dump(),
                fix_file=first,
                fix_code=files[first],
                diff="".join(diffs),
                fix_source=source,
                outcome="dropped" if reason else None,
                reason=reason,
            )
        )
        state.is_pending, state.pending = reason is None, {} if reason else files
        return state.is_pending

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
