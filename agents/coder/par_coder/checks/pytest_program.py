"""Sent to python-exec as source: runs test files there, and says how each test ended."""

import contextlib
import glob
import io
import os
import sys
import tempfile
import traceback
from collections.abc import Generator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest

_MAX_DETAIL = 900
_MAX_DETAILS = 20
_MAX_TRACES = 3
_PLUGINS_OFF = {"xdist": "-n0", "pytest_cov": "--no-cov"}


class Recorder:
    """A plugin that takes outcomes from what each test raised, and not from pytest's reports."""

    def __init__(self, root: Path, written: list[str]) -> None:
        self._root = root
        self._written = {root / name for name in written}
        self.offline: list[str] = []
        self._traces_left = 0 if written else _MAX_TRACES
        self.executed: set[tuple[str, int]] = set()
        self.outcomes: dict[str, str] = {}
        self.details: dict[str, str] = {}

    def pytest_addoption(self, pluginmanager: pytest.PytestPluginManager) -> None:
        """Disables the hooks in the model's files, which could fake results. Fixtures work."""
        parse_hook = pluginmanager.parse_hookimpl_opts

        def unless_written(plugin: object, name: str) -> Any:
            options = parse_hook(plugin, name)
            if options is None:
                return None
            code = getattr(getattr(plugin, name), "__code__", None)
            trusted = code and Path(code.co_filename).resolve() not in self._written
            return options if trusted else None

        pluginmanager.parse_hookimpl_opts = unless_written  # type: ignore[method-assign]

    def pytest_configure(self, config: pytest.Config) -> None:
        """Leaves out the supplied tests that the project's `testpaths` leaves out."""
        patterns = [each for each in config.getini("testpaths") if not os.path.isabs(each)]
        if places := {
            self._root / it for each in patterns for it in glob.glob(each, recursive=True)
        }:
            paths = {name: self._root / name for name in config.args}
            places |= self._written
            config.args = [name for name, it in paths.items() if places & {it, *it.parents}]

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        for item in items:
            self.outcomes.pop(item.nodeid, None)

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
            if call.excinfo and _is_network_error(call.excinfo.value):
                self.offline.append(item.nodeid)
            elif call.when == "call" and self._traces_left:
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


def _is_network_error(error: BaseException | None) -> bool:
    """Whether it, or a cause of it, is the sandbox's refusal of a socket or of a name's lookup."""
    for _ in range(10):  # A chain of causes can be a loop.
        if error is None:
            break
        if isinstance(error, OSError) and not isinstance(error, ConnectionError | TimeoutError):
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            if frames and frames[-1].f_globals.get("__name__") == "socket":
                return True
        error = error.__cause__ or error.__context__
    return False


def _shortened(outcomes: dict[str, str]) -> dict[str, str]:
    """Keeps one pass from each file, so that a large suite's report fits in a reply."""
    passes = {test.partition("::")[0]: test for test, it in outcomes.items() if it == "passed"}
    others = {test: it for test, it in outcomes.items() if it != "passed"}
    return others | dict.fromkeys(passes.values(), "passed")


def run_tests(
    tests: list[str],
    roots: list[str],
    written: list[str],
    configuration: tuple[str, str] | None,
    own_plugins: bool,
) -> dict[str, Any]:
    """`configuration` is the name and text of a file, which is read in place of the folder's."""
    root = Path.cwd()
    name, text = configuration or ("pytest.ini", "[pytest]\n")
    with tempfile.NamedTemporaryFile("wb", prefix=".", suffix=name, dir=root, delete=False) as file:
        file.write(text.encode())
    if not own_plugins:
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.dont_write_bytecode = True
    recorder = Recorder(root, written)
    options = [f"--config-file={file.name}", f"--rootdir={root}", f"--confcutdir={root}"]
    options += ["--tb=short", "--capture=sys", "--quiet", "--continue-on-collection-errors"]
    options += ["-p", "no:cacheprovider", "-p", "no:faulthandler", "--color=no"]
    # The project's `addopts` must not end the run early, move it to other processes or trace it.
    options += ["--maxfail=0"]
    options += [flag for module, flag in _PLUGINS_OFF.items() if own_plugins and find_spec(module)]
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
        "outcomes": _shortened(recorder.outcomes),
        "offline": recorder.offline,
        "details": recorder.details,
        "executed": sorted(map(list, recorder.executed)),
        "imported": [
            str(Path(f).relative_to(root)) for f in loaded if Path(f).is_relative_to(root)
        ],
        "output": output.getvalue().replace(f"{root}/", "")[-_MAX_DETAIL:],
    }
