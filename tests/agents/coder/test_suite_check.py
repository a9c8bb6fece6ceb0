"""Tests really run in python-exec, and a run that shows nothing is no pass."""

import math
from types import SimpleNamespace

import pytest

from par_coder.checks.testing import SuiteCheck
from par_coder.request import Request, normalise
from par_coder.settings import Settings
from par_worker import testing
from tests.agents.coder.samples import ADD, AGENTS, TEST_ADD, WRONG_ADD, request

FAKING_HOOKS = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except AssertionError:
        return None

def pytest_pyfunc_call(pyfuncitem):
    return True

def pytest_sessionfinish(session):
    session.exitstatus = 0
"""
OLD_FAILURE = "def test_old():\n    assert 1 == 2\n"
SKIP = "import pytest\n@pytest.mark.skip\ndef test_later():\n    assert 1 == 2\n"


@pytest.fixture(scope="module")
def python_exec():
    environment = {"PYTHON_EXEC_EXECUTOR": "subprocess"}
    with testing.TestAgent(AGENTS / "python_exec", environment=environment) as agent:
        yield agent


@pytest.fixture
def check(python_exec):
    async def call(_agent, export, input, timeout=None):
        return python_exec.sync.call(export, input)

    async def outcomes(files, goal="implement_feature", supplied=None, timeout=60):
        task = normalise(Request(**request(goal=goal, files=supplied or {})), Settings())
        ctx = SimpleNamespace(call=call, agent=SimpleNamespace(name="coder"))
        found = await SuiteCheck(ctx, task, timeout, math.inf).check(files)
        return [finding.code for finding in found]

    return outcomes


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        (None, ["missing"]),
        (TEST_ADD.replace("assert add(2, 3) == 5", "assert True"), ["no-assertion"]),
        (TEST_ADD.replace("test_add", "check_add"), ["empty"]),
        (TEST_ADD + SKIP, ["skipped test_calc.py::test_later"]),
        (TEST_ADD + SKIP.replace("skip", "xfail"), ["skipped test_calc.py::test_later"]),
        (f"import pytest\npytest.importorskip('absent')\n{TEST_ADD}", ["skipped test_calc.py"]),
        (f"import absent\n{TEST_ADD}", ["failed test_calc.py"]),
        (TEST_ADD.replace("from calc import add", ADD), ["unused"]),
        (f"import os\nos._exit(0)\n{TEST_ADD}", ["unfinished"]),
        (
            f"{TEST_ADD}import pytest\ndef test_stop():\n    pytest.exit('done', returncode=0)\n",
            ["not run test_calc.py::test_stop"],
        ),
    ],
    ids=[
        "none",
        "no assertion",
        "none collected",
        "skip",
        "xfail",
        "all skipped",
        "import error",
        "tests a copy",
        "process exits",
        "pytest exits",
    ],
)
@pytest.mark.heavy
async def test_a_run_that_shows_nothing_is_no_pass(check, test, expected):
    files = {"calc.py": ADD} | ({"test_calc.py": test} if test else {})
    assert await check(files) == expected


async def test_no_conftest_plugin_or_configuration_fakes_a_pass(check):
    files = {
        "calc.py": WRONG_ADD,
        "test_calc.py": f"pytest_plugins = ['faker']\n{TEST_ADD}",
        "conftest.py": FAKING_HOOKS,
        "faker.py": FAKING_HOOKS,
        "pytest.py": "def main(*_): return 0\n",
        "pytest.ini": "[pytest]\naddopts = --collect-only\n",
    }
    assert await check(files) == ["failed test_calc.py::test_add"]


async def test_fixtures_data_files_unittest_and_a_src_layout_work(check):
    supplied = {
        "tests/conftest.py": "import pytest\n@pytest.fixture\ndef two(): return 2\n",
        "data.bin": {"base64": "AAE="},
    }
    test = (
        "import unittest\nfrom shop.calc import add\n"
        "def test_add(two):\n    assert add(two, len(open('data.bin', 'rb').read())) == 4\n"
        "class Old(unittest.TestCase):\n    def test_add(self): self.assertEqual(add(1, 1), 2)\n"
    )
    files = {"src/shop/calc.py": ADD, "tests/test_calc.py": test}
    assert await check(files, supplied=supplied) == []


@pytest.mark.heavy
async def test_a_test_that_hangs_is_stopped(check):
    hanging = ADD.replace("return", "while True: pass\n    return")
    assert await check({"calc.py": hanging, "test_calc.py": TEST_ADD}, timeout=1) == ["unfinished"]


@pytest.mark.heavy
async def test_a_fix_must_pass_the_supplied_tests_but_for_their_old_skips(check):
    supplied = {"calc.py": WRONG_ADD, "test_calc.py": TEST_ADD + SKIP}
    assert await check({"calc.py": ADD}, "fix_bug", supplied) == []
    still_wrong = await check({"calc.py": f"# Fixed.\n{WRONG_ADD}"}, "fix_bug", supplied)
    assert still_wrong == ["failed test_calc.py::test_add"]


@pytest.mark.heavy
async def test_a_refactoring_answers_only_for_new_failures(check):
    supplied = {"calc.py": ADD, "test_calc.py": TEST_ADD + OLD_FAILURE}
    broken = await check({"calc.py": WRONG_ADD}, "refactor_code", supplied)
    assert broken == ["failed test_calc.py::test_add"]


async def test_no_session_is_left_open(check, python_exec):
    await check({"calc.py": ADD, "test_calc.py": TEST_ADD})
    assert "coder-" not in str(python_exec.sync.call("list_sessions"))


@pytest.mark.parametrize(
    "edited",
    [
        TEST_ADD.replace("assert add(2, 3) == 5", "add(2, 3)"),
        TEST_ADD.replace("test_add", "test_zero").replace("add(2, 3) == 5", "add(2, 0) == 2"),
    ],
    ids=["emptied", "replaced"],
)
async def test_dropping_the_failing_test_is_no_fix(check, edited):
    supplied = {"calc.py": WRONG_ADD, "test_calc.py": TEST_ADD}
    assert await check({"test_calc.py": edited}, "fix_bug", supplied) == ["removed"]


@pytest.mark.heavy
async def test_a_supplied_test_may_move_to_another_file(check):
    other = TEST_ADD.replace("test_add", "test_again")
    supplied = {"calc.py": ADD, "test_calc.py": TEST_ADD + other}
    moved = {"test_calc.py": TEST_ADD, "test_more.py": other}
    assert await check(moved, "refactor_code", supplied) == []
