"""The test runs that the agent observed, reported beside what the model claims."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from par_react.project import Project
from par_react.schema import Outcome

STARTS_TESTS = re.compile(r"pytest|unittest|runpy|subprocess")
PYTEST_SUMMARY = re.compile(
    r"^=* ?(\d+ [a-z][a-z\d, ]{0,200}|no tests ran) in [\d.]+s", re.MULTILINE
)
PYTEST_WORD = re.compile("passed|failed|error|skipped|deselected|no tests ran")
# pytest catches an interrupt, and then prints a summary of the tests that it got to.
PYTEST_STOPPED = re.compile(r"^!+ .*(KeyboardInterrupt|Exit\b).* !+$", re.MULTILINE)
UNITTEST_SUMMARY = re.compile(r"^(Ran \d+ tests?) in [\d.]+s\s+(\w.*)", re.MULTILINE)
CUT_SHORT = ("TimeoutError", "CpuLimitError", "MemoryError", "ProcessLimitError", "SessionCrashed")


@dataclass(frozen=True)
class TestReport:
    summary: str
    flaw: str | None  # why it does not show that the files work
    files: int  # the project's state


@dataclass
class Evidence:
    last_tests: TestReport | None = None
    not_run: list[str] = field(default_factory=list)

    def note_run(self, code: str, ran: Mapping[str, Any], output: str, project: Project) -> None:
        """Records the outcome if the code ran tests. `ran` is what `run_python` kept of it."""
        if not STARTS_TESTS.search(code):
            return  # Any test summary in its output could be from an old log.
        summary, passed = _read_summary(output)
        if ran.get("error_type") in CUT_SHORT or PYTEST_STOPPED.search(output):
            summary = summary or ran.get("error_type") or "interrupted"
            self.last_tests = TestReport(summary, "did not finish", project.state)
        elif summary:
            flaw = ran["other_files"] if passed else "did not pass"
            self.last_tests = TestReport(summary, flaw, project.state)

    def add_to(self, outcome: Outcome, project: Project) -> None:
        outcome.unknown += dict.fromkeys(self.not_run)
        tests = self.last_tests
        if tests is None or tests.files != project.state:
            if project.written:
                outcome.unknown.append("No test run was seen after the last change.")
        elif tests.flaw:
            outcome.unknown.append(f"The last test run {tests.flaw}: {tests.summary}")
        else:
            claim = f"The last test run, on the final files, printed: {tests.summary}"
            outcome.verified.append(claim)


def _read_summary(output: str) -> tuple[str, bool]:
    """What pytest or unittest said at its end, if anything, and whether that is a pass."""
    if summaries := [each for each in PYTEST_SUMMARY.findall(output) if PYTEST_WORD.search(each)]:
        summary = "; ".join(summaries)
        return summary, " passed" in summary and not re.search(" failed| error", summary)
    endings = UNITTEST_SUMMARY.findall(output)
    passed = all(v.startswith("OK") and not c.startswith("Ran 0") for c, v in endings)
    return "; ".join(f"{count}, {verdict}" for count, verdict in endings), passed


def other_files(ran: Mapping[str, Any], project: Project) -> str | None:
    """How the files that were tested differ from the project's. `ran` is python-exec's."""
    files = project.files()
    if len(files) < len(replace(project, scope=(".",)).files()):
        return "had only a worker's files"
    for path, content in ran.get("files", {}).items():
        matters = path.endswith(".py") or isinstance(files.get(path), str)
        if matters and content != files.get(path):
            return f"changed {path} in the sandbox"
    return None
