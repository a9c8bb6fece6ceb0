"""Runs the tests in a python-exec session, and decides whether they show that the code works."""

import ast
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from par_coder.checks.syntax import parse, syntax_error
from par_coder.checks.tree import import_roots
from par_coder.findings import Finding
from par_coder.paths import is_implementation, is_test
from par_coder.request import Task
from par_worker import CallError, Context
from par_worker.files import Binary
from par_worker.python_exec import Session

TESTS_UNAVAILABLE = "unavailable"
_PROGRAM = Path(__file__).with_name("pytest_program.py").read_text(encoding="utf-8")
_SHARE_FOR_TESTS = 0.75  # Of the time left. The rest is for reporting a test that hangs.
_FINISHED = (0, 1, 5)  # pytest: all passed, some failed, none collected
_NEEDS_OWN_TESTS = ("implement_feature", "add_tests")
KEEPS_BEHAVIOUR = ("refactor_code", "add_tests")


class SuiteRun(BaseModel):
    """`status` is pytest's exit status, or None if it did not get that far."""

    status: int | None
    output: str
    outcomes: dict[str, str] = {}
    details: dict[str, str] = {}
    imported: list[str] = []
    executed: list[tuple[str, int]] = []


class SuiteCheck:
    """Runs the answer's tests together with those that came with the request."""

    def __init__(self, ctx: Context, task: Task, timeout: float, deadline: float) -> None:
        self._ctx = ctx
        self._task = task
        self._timeout = timeout
        self._deadline = deadline
        self._before: SuiteRun | None = None

    async def check(self, files: Mapping[str, str]) -> list[Finding]:
        if missing := _missing_parts(self._task, files) or _removed_tests(self._task, files):
            return missing
        try:
            run = await self._run(files)
            failed = [each for each in failed_tests(run) if not await self._is_excused(each)]
        except CallError as error:
            return [_finding(TESTS_UNAVAILABLE, f"the tests did not run: {error}")]
        return failed or _inconclusive_run(self._task, files, run)

    async def before(self) -> SuiteRun:
        """The run of the files as they were supplied. Raises CallError if it can't be made."""
        self._before = self._before or await self._run({})
        return self._before

    async def _is_excused(self, finding: Finding) -> bool:
        """Whether the test was already skipped, or already failed and the goal is not to fix it."""
        skipped = (finding.code or "").startswith("skipped ")
        may_stand = skipped or self._task.goal in KEEPS_BEHAVIOUR
        if not may_stand or finding.filename not in self._task.texts:
            return False
        return any(finding.code == old.code for old in failed_tests(await self.before()))

    async def _run(self, written: Mapping[str, str]) -> SuiteRun:
        """Runs the tests in a new session. Raises CallError if python-exec cannot be used."""
        texts = {**self._task.texts, **written}
        left = max(self._deadline - time.monotonic(), 0.1)
        timeout = min(self._timeout, left * _SHARE_FOR_TESTS)
        tests = sorted(filter(is_test, texts))
        binaries = {name: Binary(base64=data) for name, data in self._task.binaries.items()}
        files = {f"project/{name}": content for name, content in (binaries | dict(texts)).items()}
        code = (
            f"{_PROGRAM}\nrun_tests('project', {tests!r}, {import_roots(texts)!r}, {not written})"
        )
        async with Session(self._ctx) as session:
            reply = await session.execute(code, files=files, timeout=timeout)
        if not reply["success"]:
            return SuiteRun(status=None, output=f"{reply['error_type']}: {reply['error']}"[-900:])
        try:
            return SuiteRun.model_validate(reply["result"])
        except ValidationError:
            return SuiteRun(status=None, output="its report was too large to read")


def _missing_parts(task: Task, files: Mapping[str, str]) -> list[Finding]:
    """Reports missing code or tests. A fix or a refactoring may rely on the supplied tests."""
    needs_code = task.goal == "implement_feature" or (task.goal == "auto" and not task.texts)
    if needs_code and all(map(is_test, files)):
        return [_finding("missing", "there are only tests; put the code in a file of its own")]
    candidates = [*files] if task.goal in _NEEDS_OWN_TESTS else [*files, *task.texts]
    if not any(map(is_test, candidates)):
        return [_finding("missing", "there are no tests; add a file named test_*.py")]
    return [
        _finding("no-assertion", "it asserts nothing; check the results", name)
        for name, code in files.items()
        if is_test(name) and name not in task.texts and not _asserts(parse(code))
    ]


def _removed_tests(task: Task, files: Mapping[str, str]) -> list[Finding]:
    """Reports supplied tests that were deleted or emptied. Moving one is allowed."""
    edited = {name: task.texts[name] for name in files if name in task.texts}
    return [
        _finding("removed", f"the supplied {test} is gone or asserts nothing now; keep it")
        for test in _asserting_tests(edited) - _asserting_tests(files)
    ]


def _asserting_tests(files: Mapping[str, str]) -> Counter[str]:
    return Counter(
        node.name
        for name, code in files.items()
        if is_test(name) and not syntax_error(name, code)
        for node in ast.walk(parse(code))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        if node.name.startswith("test") and _asserts(node)
    )


def failed_tests(run: SuiteRun) -> list[Finding]:
    """One finding for each test that did not pass. Its `code` is the outcome and the test's id."""
    return [
        _finding(
            f"{outcome} {test}",
            run.details.get(test) or "every test must run and pass",
            _file_of(test),
        )
        for test, outcome in run.outcomes.items()
        if outcome != "passed"
    ]


def _inconclusive_run(task: Task, files: Mapping[str, str], run: SuiteRun) -> list[Finding]:
    """Reports a run that proves nothing: it broke off, passed no test, or imported no code."""
    passed = {_file_of(test) for test, outcome in run.outcomes.items() if outcome == "passed"}
    unexplained = run.status == 1 and "failed" not in run.outcomes.values()
    if run.status not in _FINISHED or unexplained:
        return [_finding("unfinished", f"the test run did not end well: {run.output}")]
    findings = [
        _finding("empty", "no test in it passed; name each test_* and let it run", name)
        for name in files
        if is_test(name) and name not in passed
    ]
    if findings or not passed:
        return findings or [_finding("empty", "no test passed; add tests that run")]
    subjects = _implementations(files) or _implementations(task.texts)
    if subjects and set(subjects).isdisjoint(run.imported):
        message = f"no test imports {' or '.join(subjects[:5])}; test that code, not a copy"
        return [_finding("unused", message)]
    return []


def _implementations(files: Mapping[str, str]) -> Sequence[str]:
    return [name for name, code in files.items() if is_implementation(name) and code.strip()]


def _asserts(tree: ast.AST) -> bool:
    for node in ast.walk(tree):
        match node:
            case ast.Assert(test) if not isinstance(test, ast.Constant):
                return True
            case ast.Call(ast.Attribute(_, name) | ast.Name(name)):
                if name.startswith(("assert", "raises", "warns", "fail")):
                    return True
    return False


def _file_of(test: str) -> str:
    return test.partition("::")[0]


def _finding(code: str, message: str, filename: str | None = None) -> Finding:
    return Finding(check="tests", code=code, message=message, filename=filename)
