"""What PAR adds to `verified` rests on a whole test run of the files that it returns."""

import pytest

from tests.support.react import FIX, PYTEST, SHOP, act, finish

TEST = act("run_python", code=PYTEST)
FINE = "def test_fine():\n    assert True\n"


async def test_a_summary_that_no_test_runner_printed_is_no_test_run(run, agents):
    files = {**SHOP, "ci.log": "12 passed in 0.31s\n"}
    show = act("run_python", code="print(open('ci.log').read())")
    result = await run(FIX, show, finish(), files=files, agents=agents)
    assert result["verified"] == []
    assert result["unknown"] == ["No test run was seen after the last change."]


@pytest.mark.heavy
async def test_a_fix_made_only_in_the_sandbox_verifies_nothing(run, agents):
    patch = "open('shop/pricing.py', 'w').write('def apply_discount(c, p): return 950')"
    result = await run(act("run_python", code=f"{patch}\n{PYTEST}"), finish(), agents=agents)
    assert result["verified"] == []
    assert "changed shop/pricing.py in the sandbox" in result["unknown"][0]


@pytest.mark.heavy
async def test_a_workers_part_of_the_files_verifies_nothing(run, agents):
    files = {**SHOP, "other/test_other.py": FINE}
    delegate = act("delegate", goal="Run the tests.", paths=["other"])
    result = await run(delegate, TEST, finish(), finish(), files=files, agents=agents)
    assert result["verified"] == []
    assert "only a worker's files" in result["unknown"][0]


@pytest.mark.heavy
@pytest.mark.parametrize(
    "ending",
    ["import time; time.sleep(600)", "raise KeyboardInterrupt", "import os; os._exit(0)"],
    ids=["timeout", "interrupt", "crash"],
)
async def test_a_run_that_ends_early_did_not_pass(run, agents, ending):
    files = {"test_a.py": f"{FINE}def test_stops():\n    {ending}\n"}
    settings = {"python_timeout": 3} if "sleep" in ending else {}
    result = await run(TEST, finish(), files=files, agents=agents, settings=settings)
    assert result["verified"] == []
    assert result["unknown"][0].startswith("The last test run did not finish")


@pytest.mark.heavy
async def test_an_expected_failure_is_no_failure(run, agents):
    known = "import pytest\n@pytest.mark.xfail\ndef test_known():\n    assert False\n"
    result = await run(TEST, finish(), files={"test_a.py": FINE + known}, agents=agents)
    assert result["verified"][0].endswith("1 passed, 1 xfailed")


YAML_TEST = "import yaml\n\ndef test_load():\n    assert yaml.safe_load('1') == 1\n"
BROKEN_YAML = "def safe_load(text):\n    return text\n"
BY_COMMAND = act("run_command", command="python -m pytest -q")


@pytest.mark.heavy
@pytest.mark.parametrize("test", [TEST, BY_COMMAND], ids=["python", "command"])
async def test_the_projects_own_yaml_is_the_one_that_runs(run, agents, test):
    files = {"lib/yaml/__init__.py": BROKEN_YAML, "tests/test_load.py": YAML_TEST}
    fix = act("edit_file", path="lib/yaml/__init__.py", old="return text", new="return int(text)")
    result = await run(test, fix, test, finish(), files=files, agents=agents)
    assert "1 failed" in result["steps"][0]["observation"]
    assert result["verified"] == ["The last test run, on the final files, printed: 1 passed"]


@pytest.mark.heavy
async def test_a_pass_of_another_library_verifies_nothing_whatever_the_model_says(run, agents):
    files = {"vendor/yaml/__init__.py": BROKEN_YAML, "tests/test_load.py": YAML_TEST}
    result = await run(BY_COMMAND, finish(verified=["It passes."]), files=files, agents=agents)
    assert result["verified"] == []
    assert result["unknown"] == [
        "The last test run did not import any module of the project: 1 passed",
        "Claimed, but not confirmed: It passes.",
    ]


@pytest.mark.heavy
async def test_tests_must_import_what_was_edited(run, agents):
    files = {**SHOP, "tests/test_cart.py": f"import shop\n{FINE}"}
    result = await run(FIX, BY_COMMAND, finish(), files=files, agents=agents)
    assert result["unknown"] == ["The last test run did not import shop/pricing.py: 1 passed"]


SKIPS = (
    "import unittest, shop.pricing\n"
    "class Test(unittest.TestCase):\n    @unittest.skip('')\n    def test_it(self): pass\n"
)
QUIET = "python -m pytest -q"


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("commands", "doubt"),
    [
        ([f"{QUIET} || true"], "did not pass: 1 failed"),
        ([f"{QUIET} -q || true"], "did not pass"),
        ([f"{QUIET} -k 'not bad'", f"{QUIET} > /dev/null"], "did not pass"),
        ([f"rm test_bad.py; {QUIET}"], "changed test_bad.py"),
        ([f"cp test_bad.py b; : > test_bad.py; {QUIET}; cp b test_bad.py"], "changed test_bad.py"),
        (["python -m unittest skips"], "did not pass: Ran 1 test, OK (skipped=1)"),
        (["python -m py_compile shop/pricing.py"], "No test run was seen"),
    ],
    ids=["exit-0", "no-summary", "later-failure", "deleted", "put-back", "skipped", "compiled"],
)
async def test_a_command_that_only_looks_like_a_pass_verifies_nothing(run, agents, commands, doubt):
    files = SHOP | {"test_bad.py": "def test_bad():\n    assert 1 == 2\n", "skips.py": SKIPS}
    actions = [act("run_command", command=each) for each in commands]
    result = await run(FIX, *actions, finish(verified=["It works."]), files=files, agents=agents)
    assert result["verified"] == []
    assert doubt in result["unknown"][0]


async def test_a_claim_about_a_change_stands_only_if_the_changed_code_ran(run, agents):
    claim = finish(verified=["It gives 95."])
    code = "from shop.pricing import *; print(apply_discount(100, 5))"
    check = act("run_command", command=f"python -c '{code}'")
    result = await run(FIX, check, claim, agents=agents)
    assert (result["steps"][1]["observation"], result["verified"]) == ("95", ["It gives 95."])

    result = await run(check, FIX, claim, agents=agents)
    assert result["verified"] == []
    assert "Claimed, but not confirmed: It gives 95." in result["unknown"]


async def test_a_command_reports_its_exit_code_and_that_its_changes_are_lost(run, agents):
    command = act("run_command", command="echo >> shop/cart.py; echo no >&2; exit 3")
    result = await run(command, finish(), agents=agents)
    said = "no\nExit code: 3\nIts changes to shop/cart.py were discarded."
    assert (result["steps"][0]["observation"], result["steps"][0]["ok"]) == (said, False)
    assert result["diff"] == ""
