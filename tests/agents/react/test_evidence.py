"""What PAR adds to `verified` rests on a whole test run of the files that it returns."""

import pytest

from par_worker.testing import TestAgent
from tests.support.react import AGENTS, FIX, PYTEST, SHOP, act, finish

TEST = act("run_python", code=PYTEST)
FINE = "def test_fine():\n    assert True\n"


@pytest.fixture(scope="module")
def agents():
    with TestAgent(AGENTS / "python_exec") as interpreter:
        yield {"python-exec": interpreter}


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
