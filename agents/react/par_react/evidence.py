"""What PAR itself saw happen to the code, to set beside what the model says happened."""

from dataclasses import dataclass, field

from par_react.project import Project


@dataclass(frozen=True)
class TestReport:
    summary: str
    passed: bool
    files: int  # the project's state


@dataclass
class Evidence:
    last_tests: TestReport | None = None
    not_run: list[str] = field(default_factory=list)

    def verified(self, project: Project) -> list[str]:
        tests = self._on_final_files(project)
        if tests and tests.passed:
            return [f"The last test run, on the final files, printed: {tests.summary}"]
        return []

    def unknown(self, project: Project) -> list[str]:
        doubts = list(dict.fromkeys(self.not_run))
        tests = self._on_final_files(project)
        if tests and not tests.passed:
            doubts.append(f"The last test run did not pass: {tests.summary}")
        if project.written and not tests:
            doubts.append("No test run was seen after the last change.")
        return doubts

    def _on_final_files(self, project: Project) -> TestReport | None:
        tests = self.last_tests
        return tests if tests and tests.files == project.state else None
