"""Judges a trial that a client ran in a temporary deployment, and says what to try next.

The builder has no right to deploy, so the client runs each candidate and brings back the outcome.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from par_builder.examples import Example, wrong_result
from par_builder.failure import LONGEST_TRACE, Failure, last_exception, own_frames, split_exception
from par_builder.files import Files, Project, text_of
from par_builder.generation.python_agent import LOGIC
from par_builder.interpreter import Target, run_function
from par_builder.repair.attempts import Progress, Repair
from par_builder.repair.diffs import unified_diff
from par_builder.repair.records import Case, ErrorReport
from par_builder.workflow_checks import read_project
from par_worker import AgentError, CallError, Context
from par_worker.model import Usage

# PAR's error codes that stand for an exception in the agent's code.
_RAISED = ("handler_error", "logic_failed", "start_failed")
_NOT_STARTED = (
    "start_failed",
    "missing_secret",
    "install_failed",
    "setup_failed",
    "invalid_package",
)


class TrialError(BaseModel):
    code: str
    message: str
    status: int
    trace: str = ""


class Trial(BaseModel):
    results: list[Any] = Field([], description="One for each example, up to the one that failed.")
    error: TrialError | None = None
    was_run: bool = Field(True, description="False if it was started but not called.")


class ReviewRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    files: Files = Field(description="The agent's folder, before any fix.")
    data_files: list[str] = Field([], description="Those never to be shown whole, or changed.")
    may_change_access: bool = Field(False, description="Allow fixes to the manifest or the build.")
    export: str
    examples: list[Example] = Field(max_length=100)
    trial: Trial
    progress: Progress | None = Field(None, description="From the last answer, unchanged.")
    max_retries: int = Field(3, ge=0, le=10)


class Review(BaseModel):
    verdict: Literal["passed", "try", "failed"]
    changes: dict[str, str] = Field(description="The edited files of the version meant.")
    diff: str
    errors: list[ErrorReport]
    progress: Progress
    usage: Usage


async def review(ctx: Context, request: ReviewRequest) -> Review:
    files, trial = request.files, request.trial
    try:
        manifest, _ = read_project(files)
    except PackageError as error:
        raise AgentError("invalid_input", f"files: {error}", 422) from None
    inputs = [each.input for each in request.examples]
    case = Case(
        files,
        _main_file(manifest, request.export, files),
        inputs,
        manifest.description,
        data_files=request.data_files,
        has_hosts=isinstance(manifest.network, list),
        may_change_access=request.may_change_access,
    )
    repair = Repair(ctx, case, request.max_retries, request.progress)
    if trial.error is None:
        failure = wrong_result(request.examples, trial.results)
    else:
        failure = _failure(trial.error, len(trial.results), files)
        if examples := request.examples[len(trial.results) :]:
            failure = await _with_facts(ctx, repair.candidate, failure, examples[0])
    await repair.observe(failure, was_run=trial.was_run)
    verdict: Literal["passed", "try", "failed"] = "passed"
    if repair.progress.failure is not None:
        verdict = "try" if await repair.propose() else "failed"
    changes = {} if verdict == "failed" else repair.changes
    diffs = [unified_diff(name, text_of(files, name), new) for name, new in changes.items()]
    return Review(
        verdict=verdict,
        changes=changes,
        diff="".join(diffs),
        errors=repair.progress.errors,
        progress=repair.progress,
        usage=ctx.model.usage,
    )


def _main_file(manifest: Manifest, export: str, files: Project) -> str:
    handler = next((each.handler for each in manifest.exports if each.name == export), None)
    if handler is None:
        return manifest.workflow or ""
    if handler == "main:run" and LOGIC in files:
        return LOGIC
    path = handler.partition(":")[0].replace(".", "/")
    names = [f"{root}{path}{end}" for root in ("", "src/") for end in (".py", "/__init__.py")]
    return next((name for name in names if name in files), names[0])


def _failure(error: TrialError, passed: int, files: Project) -> Failure:
    is_start = error.code == "start_failed"
    trace = (error.message if is_start else error.trace)[-LONGEST_TRACE:]
    frames = own_frames(trace, files)
    if error.code not in _RAISED or (is_start and not frames):
        failure = Failure(
            error_type=error.code, message=error.message, status=error.status, passed=passed
        )
        if error.code in _NOT_STARTED:
            failure.stage, failure.status = "load", 503
        return failure
    error_type, message = split_exception(last_exception(trace) if is_start else error.message)
    return Failure(
        error_type=error_type,
        message=message,
        trace=trace,
        stage="load" if is_start else "call",
        passed=passed,
        frames=frames,
    )


async def _with_facts(
    ctx: Context, project: Project, failure: Failure, example: Example
) -> Failure:
    """Reruns the function in python-exec, to add facts from its live objects to the failure."""
    if not failure.frames or not failure.frames[0].function.isidentifier():
        return failure
    first, given = failure.frames[0], example.input
    if first.file == LOGIC and isinstance(given, dict) and isinstance(given.get("files"), dict):
        project = {**project, **given["files"]}
        given = {name: value for name, value in given.items() if name != "files"}
    target = Target(first.file, first.function, [Example(input=given)])
    try:
        seen = (await run_function(ctx, project, target)).failure
    except CallError:  # The trace alone will do.
        return failure
    if seen is None or (seen.signature, seen.line) != (failure.signature, failure.line):
        return failure
    facts = seen.model_dump(include={"attributes", "keys", "variables", "unawaited"})
    return failure.model_copy(update=facts)
