"""Runs the tests in a python-exec session, and decides whether they show that the code works."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from par_coder.checks.assertions import missing_parts, removed_tests, suite_finding
from par_coder.checks.environment import declares_dependencies, pytest_configuration
from par_coder.checks.tree import import_roots
from par_coder.findings import Finding
from par_coder.paths import is_implementation, is_python, is_test
from par_coder.request import Task
from par_worker import CallError, Context
from par_worker.files import Binary
from par_worker.python_exec import Session

TESTS_UNAVAILABLE = "unavailable"
_PROGRAM = Path(__file__).with_name("pytest_program.py").read_text(encoding="utf-8")
# The session's folder is first on sys.path, where a project's `pytest.py` would pass for pytest.
_FOLDER_OFF_PATH = """import os, sys
sys.path[:] = [each for each in sys.path if os.path.realpath(each) != os.getcwd()]"""
_SHARE_FOR_TESTS = 0.75  # Of the time left. The rest is for reporting a test that hangs.
_FINISHED = (0, 1, 5)  # pytest: all passed, some failed, none collected
_NOT_INSTALLED = ("install_failed", "install_unavailable")
_MISSING_MODULE = re.compile(r"No module named '(\w+)'")
KEEPS_BEHAVIOUR = ("refactor_code", "add_tests")


class SuiteRun(BaseModel):
    """`status` is pytest's exit status, or None if it did not get that far."""

    status: int | None
    output: str
    outcomes: dict[str, str] = {}
    details: dict[str, str] = {}
    imported: list[str] = []
    offline: list[str] = []
    executed: list[tuple[str, int]] = []
    install_error: str | None = None  # Why the tests had only python-exec's own libraries.


class SuiteCheck:
    """Runs the answer's tests together with those that came with the request."""

    def __init__(self, ctx: Context, task: Task, timeout: float, deadline: float) -> None:
        self._ctx = ctx
        self._task = task
        self._timeout = timeout
        self._deadline = deadline
        self._before: SuiteRun | None = None
        self._install_error: str | None = None  # Of the dependencies as they were supplied.
        self.caveats: list[str] = []
        """What the caller should know about the last check, although it is not a finding."""

    async def check(self, files: Mapping[str, str]) -> list[Finding]:
        if missing := missing_parts(self._task, files) or removed_tests(self._task, files):
            return missing
        try:
            run = await self._run(files)
            self.caveats = [_not_installed(run)] if run.install_error else []
            failed = [each for each in failed_tests(run) if not await self._is_excused(each)]
            failed = [await self._blame_network(each, run) for each in failed]
        except CallError as error:
            if error.code == "install_failed":
                return [suite_finding("install", error.message[-900:])]
            return [suite_finding(TESTS_UNAVAILABLE, f"the tests did not run: {error}")]
        findings = failed or _inconclusive_run(self._task, files, run)
        if run.install_error and (lacking := _lacking_modules(self._task, files, findings)):
            message = f"the tests need {', '.join(lacking)}. {_not_installed(run)}"
            return [suite_finding(TESTS_UNAVAILABLE, message)]
        return findings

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

    async def _blame_network(self, finding: Finding, run: SuiteRun) -> Finding:
        """A test that lacked the network before the change, and still does, says nothing of it."""
        test = (finding.code or "").removeprefix("failed ")
        is_supplied = finding.filename in self._task.texts
        if is_supplied and test in run.offline and test in (await self.before()).offline:
            message = f"{test} needs the network; list its host in python-exec's `network`"
            return suite_finding(TESTS_UNAVAILABLE, message, finding.filename)
        return finding

    async def _run(self, written: Mapping[str, str]) -> SuiteRun:
        """Runs the tests in a new session, with python-exec's own libraries if it can't install.

        Raises CallError if python-exec cannot be used, or if the answer is why an install failed.
        """
        is_project = declares_dependencies({**self._task.texts, **written})
        redeclares = declares_dependencies(written)
        cause = None if redeclares else self._install_error
        if (is_project or self._task.dependencies) and not cause:
            wanted = [*self._task.dependencies, "pytest"]
            try:
                return await self._run_in(
                    Session(self._ctx, dependencies=wanted, project=is_project), written
                )
            except CallError as error:
                if error.code not in _NOT_INSTALLED:
                    raise
                if not redeclares:
                    self._install_error = error.message
                elif error.code == "install_failed" and await self._installs_as_supplied():
                    raise
                cause = error.message
        run = await self._run_in(Session(self._ctx), written)
        return run.model_copy(update={"install_error": cause})

    async def _installs_as_supplied(self) -> bool:
        """Whether installing works without the answer, which is then to blame for a failure."""
        try:
            if self._task.dependencies or declares_dependencies(self._task.texts):
                return not (await self.before()).install_error
            async with Session(self._ctx, dependencies=["pytest"]) as session:
                await session.execute("pass")
        except CallError:
            return False
        return True

    async def _run_in(self, session: Session, written: Mapping[str, str]) -> SuiteRun:
        texts = {**self._task.texts, **written}
        left = max(self._deadline - time.monotonic(), 0.1)
        timeout = min(self._timeout, left * _SHARE_FOR_TESTS)
        files = {name: Binary(base64=data) for name, data in self._task.binaries.items()} | texts
        is_own = bool(session.dependencies)
        arguments = {
            "tests": sorted(filter(is_test, texts)),
            "roots": import_roots(texts),
            "written": list(written),
            # The supplied configuration may need the project's plugins. The model's is never read.
            "configuration": pytest_configuration(self._task.texts) if is_own else None,
            "own_plugins": is_own,
        }
        code = f"{_FOLDER_OFF_PATH}\n{_PROGRAM}\nrun_tests(**{arguments!r})"
        async with session:
            reply = await session.execute(code, files=files, timeout=timeout)
        if not reply["success"]:
            return SuiteRun(status=None, output=f"{reply['error_type']}: {reply['error']}"[-900:])
        try:
            return SuiteRun.model_validate(reply["result"])
        except ValidationError:
            return SuiteRun(status=None, output="its report was too large to read")


def failed_tests(run: SuiteRun) -> list[Finding]:
    """One finding for each test that did not pass. Its `code` is the outcome and the test's id."""
    return [
        suite_finding(
            f"{outcome} {test}",
            run.details.get(test) or "every test must run and pass",
            _file_of(test),
        )
        for test, outcome in run.outcomes.items()
        if outcome != "passed"
    ]


def _not_installed(run: SuiteRun) -> str:
    cause = " ".join((run.install_error or "").split())[:600]
    return f"Nothing could be installed, so the tests had only python-exec's libraries: {cause}"


def _lacking_modules(task: Task, files: Mapping[str, str], findings: list[Finding]) -> list[str]:
    """The caller's libraries that failed to import. The model can do without one that it chose."""
    python = [name for name in {**task.texts, **files} if is_python(name)]
    own = {part for name in python for part in Path(name).with_suffix("").parts}
    missing = set(_MISSING_MODULE.findall("\n".join(map(str, findings)))) - own
    supplied = "\n".join(code for name, code in task.texts.items() if is_python(name))
    return sorted(
        name
        for name in missing
        if task.dependencies or re.search(rf"^ *(import|from) {name}\b", supplied, re.MULTILINE)
    )


def _inconclusive_run(task: Task, files: Mapping[str, str], run: SuiteRun) -> list[Finding]:
    """Reports a run that proves nothing: it broke off, passed no test, or imported no code."""
    passed = {_file_of(test) for test, outcome in run.outcomes.items() if outcome == "passed"}
    unexplained = run.status == 1 and "failed" not in run.outcomes.values()
    if run.status not in _FINISHED or unexplained:
        return [suite_finding("unfinished", f"the test run did not end well: {run.output}")]
    findings = [
        suite_finding("empty", "no test in it passed; name each test_* and let it run", name)
        for name in files
        if is_test(name) and name not in passed
    ]
    if findings or not passed:
        return findings or [suite_finding("empty", "no test passed; add tests that run")]
    subjects = _implementations(files) or _implementations(task.texts)
    if subjects and set(subjects).isdisjoint(run.imported):
        message = f"no test imports {' or '.join(subjects[:5])}; test that code, not a copy"
        return [suite_finding("unused", message)]
    return []


def _implementations(files: Mapping[str, str]) -> Sequence[str]:
    return [name for name, code in files.items() if is_implementation(name) and code.strip()]


def _file_of(test: str) -> str:
    return test.partition("::")[0]
