"""What the agent saw run, which decides what the result may call verified."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from par_react.project import Project
from par_react.sandbox import Execution
from par_react.schema import Outcome

STARTS_TESTS = re.compile(r"pytest|unittest|runpy|subprocess|\b(make|tox|nox|\w*tests?)\b")
CALLS_RUNNER = re.compile(r"(^|[;&|(]|-m) *(pytest|unittest)\b|pytest\.main", re.MULTILINE)
# These leave the same bytecode as an import does, and run nothing.
COMPILES = re.compile(r"\b(py_compile|compileall)\b")
TEST_FILE = re.compile(r"(^|/)(tests?/|test_[^/]*$|[^/]*_test\.py$|(conftest|tests?|setup)\.py$)")
PYTEST_SUMMARY = re.compile(
    r"^=* ?(\d+ [a-z][a-z\d, ]{0,200}|no tests ran) in [\d.]+s", re.MULTILINE
)
PYTEST_WORD = re.compile("passed|failed|error|skipped|deselected|no tests ran")
# pytest catches an interrupt, and then prints a summary of the tests that it got to.
PYTEST_STOPPED = re.compile(r"^!+ .*(KeyboardInterrupt|Exit\b).* !+$", re.MULTILINE)
PYTEST_FAILURE = re.compile(r"^(FAILED|ERROR) \S+\.py\b", re.MULTILINE)
UNITTEST_SUMMARY = re.compile(r"^(Ran (\d+) tests?) in [\d.]+s\s+(\w.*)", re.MULTILINE)
CUT_SHORT = ("TimeoutError", "CpuLimitError", "MemoryError", "ProcessLimitError", "SessionCrashed")


@dataclass(frozen=True)
class TestReport:
    summary: str
    flaw: str | None  # why it does not show that the files work
    files: int  # the project's state
    not_imported: list[str] = field(default_factory=list)  # of the changed modules


@dataclass
class Evidence:
    last_tests: TestReport | None = None
    not_run: list[str] = field(default_factory=list)
    _exercised: set[int] = field(default_factory=set)  # states in which the project's code ran

    def note_run(self, code: str, ran: Execution, project: Project) -> None:
        """Records whether the project's own code ran, and the outcome of any tests."""
        flaw = _not_the_projects_code(ran, project)
        if not flaw and not COMPILES.search(code):
            self._exercised.add(project.state)
        if not STARTS_TESTS.search(code):
            return  # Any test summary in its output could be from an old log.
        summary, passed = _read_summary(ran["text"])
        if ran["error_type"] in CUT_SHORT or PYTEST_STOPPED.search(ran["text"]):
            summary = summary or ran["error_type"] or "interrupted"
            self.last_tests = TestReport(summary, "did not finish", project.state)
        elif summary:
            flaw = flaw if passed and ran["success"] else "did not pass"
            not_imported = sorted(set(_modules(project.written)) - set(ran["imported"]))
            self.last_tests = TestReport(summary, flaw, project.state, not_imported)
        elif CALLS_RUNNER.search(code) and (
            not ran["success"] or PYTEST_FAILURE.search(ran["text"])
        ):
            # With `-qq`, or a conftest.py that can't be imported, pytest fails with no summary.
            self.last_tests = TestReport("it printed no summary", "did not pass", project.state)

    def add_to(self, outcome: Outcome, project: Project) -> None:
        tests = self.last_tests
        if tests and tests.files != project.state:
            tests = None
        outcome.unknown += dict.fromkeys(self.not_run)
        if tests is None:
            is_confirmed = not project.written or project.state in self._exercised
            if project.written:
                outcome.unknown.append("No test run was seen after the last change.")
        elif tests.flaw:
            # With nothing changed, a failing test may be just what the model reports.
            is_confirmed = not project.written and tests.flaw == "did not pass"
            outcome.unknown.append(f"The last test run {tests.flaw}: {tests.summary}")
        else:
            is_confirmed = True
            claim = f"The last test run, on the final files, printed: {tests.summary}"
            outcome.verified.append(claim)
            if tests.not_imported:
                outcome.unknown.append(f"No test imported {', '.join(tests.not_imported)}.")
        if not is_confirmed:
            outcome.unknown += [f"Claimed, but not confirmed: {each}" for each in outcome.verified]
            outcome.verified = []


def _read_summary(output: str) -> tuple[str, bool]:
    """What pytest or unittest said at its end, if anything, and whether that is a pass."""
    if summaries := [each for each in PYTEST_SUMMARY.findall(output) if PYTEST_WORD.search(each)]:
        summary = "; ".join(summaries)
        return summary, " passed" in summary and not re.search(" failed| error", summary)
    endings = UNITTEST_SUMMARY.findall(output)
    passed = all(
        verdict.startswith("OK") and count != "0" and not re.search(rf"skipped={count}\b", verdict)
        for _, count, verdict in endings
    )
    return "; ".join(f"{ran}, {verdict}" for ran, _, verdict in endings), passed


def _not_the_projects_code(ran: Execution, project: Project) -> str | None:
    """Why what ran was not the project's own code as it is now, if it wasn't."""
    files = project.files()
    if len(files) < len(replace(project, scope=(".",)).files()):
        return "had only a worker's files"
    if ran["changed"]:
        return f"changed {ran['changed'][0]} in the sandbox"
    edited = _modules(project.written.keys() & project.original.keys())
    expected = edited or _modules(files) or [path for path in files if path.endswith(".py")]
    if set(expected).isdisjoint(ran["imported"]):
        return f"did not import {', '.join(edited) or 'any module of the project'}"
    return None


def _modules(paths: Iterable[str]) -> list[str]:
    """The Python files that tests are meant to exercise."""
    return sorted(path for path in paths if path.endswith(".py") and not TEST_FILE.search(path))
