"""Sent to python-exec as source: runs test files there, and says how each test ended."""

import contextlib
import io
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_MAX_DETAIL = 900
_MAX_DETAILS = 20
_MAX_TRACES = 3


class Recorder:
    """A plugin that takes outcomes from what each test raised, and not from pytest's reports."""

    def __init__(self, root: Path, trace: bool) -> None:
        self._root = root
        self._traces_left = _MAX_TRACES if trace else 0
        self.executed: set[tuple[str, int]] = set()
        self.outcomes: dict[str, str] = {}
        self.details: dict[str, str] = {}

    def pytest_addoption(self, pluginmanager: pytest.PytestPluginManager) -> None:
        """Disables the project's own hooks, which could fake results. Its fixtures still work."""
        parse_hook = pluginmanager.parse_hookimpl_opts

        def unless_from_project(plugin: object, name: str) -> Any:
            options = parse_hook(plugin, name)
            if options is None:
                return None
            code = getattr(getattr(plugin, name), "__code__", None)
            trusted = code and not Path(code.co_filename).is_relative_to(self._root)
            return options if trusted else None

        pluginmanager.parse_hookimpl_opts = unless_from_project  # type: ignore[method-assign]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._record(report.nodeid, report.outcome, report.longreprtext)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.outcomes[item.nodeid] = "not run"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.skipped:  # An expected failure counts as a skip: it shows nothing to work.
            self._record(item.nodeid, "skipped", "")
        elif report.failed or call.excinfo:
            self._record(item.nodeid, "failed", report.longreprtext)
            if call.when == "call" and self._traces_left:
                self._trace(item)
        elif call.when == "call" and self.outcomes.get(item.nodeid) == "not run":
            self.outcomes[item.nodeid] = "passed"
        return report

    def _trace(self, item: pytest.Item) -> None:
        """Runs a failed test again to see which functions it calls. Tracing every test is slow."""
        self._traces_left -= 1
        called = set()
        sys.settrace(lambda frame, *_: called.add(frame.f_code))
        try:
            with contextlib.suppress(Exception, pytest.fail.Exception, pytest.skip.Exception):
                item.runtest()
        finally:
            sys.settrace(None)
        for code in called:
            if (path := Path(code.co_filename)).is_relative_to(self._root):
                self.executed.add((str(path.relative_to(self._root)), code.co_firstlineno))

    def _record(self, test: str, outcome: str, detail: str) -> None:
        if self.outcomes.get(test) != "failed":
            self.outcomes[test] = outcome
            if outcome == "failed" and len(self.details) < _MAX_DETAILS:
                self.details[test] = detail.replace(f"{self._root}/", "")[-_MAX_DETAIL:]


def run_tests(folder: str, tests: list[str], roots: list[str], trace: bool) -> dict[str, Any]:
    root = Path(folder).resolve()
    configuration = root.with_name("pytest.ini")  # Given with -c, so the project's is not read.
    configuration.write_text("[pytest]\n")
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.dont_write_bytecode = True
    os.chdir(root)
    recorder = Recorder(root, trace)
    options = [f"--config-file={configuration}", f"--rootdir={root}", f"--confcutdir={root}"]
    options += ["--tb=short", "--capture=sys", "--quiet", "--continue-on-collection-errors"]
    options += ["-p", "no:cacheprovider", "-p", "no:faulthandler", "--color=no"]
    output = io.StringIO()

    class ProjectOnPath:
        """Adds the project to sys.path after pytest has loaded, so it can't shadow pytest."""

        @pytest.hookimpl(tryfirst=True)
        def pytest_load_initial_conftests(self) -> None:
            sys.path[:0] = [str(root / each) for each in roots]

    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = pytest.main(
            [*options, *(f"./{name}" for name in tests)], [recorder, ProjectOnPath()]
        )
    loaded = {
        str(vars(module).get("__file__"))
        for module in list(sys.modules.values())
        if hasattr(module, "__dict__")
    }
    return {
        "status": int(status),
        "outcomes": recorder.outcomes,
        "details": recorder.details,
        "executed": sorted(map(list, recorder.executed)),
        "imported": [
            str(Path(f).relative_to(root)) for f in loaded if Path(f).is_relative_to(root)
        ],
        "output": output.getvalue().replace(f"{root}/", "")[-_MAX_DETAIL:],
    }
