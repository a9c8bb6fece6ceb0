"""Each rule, from a real failure in python-exec to the exact text of the repaired code."""

import pytest

from par_worker.testing import TestAgent
from tests.support.supervisor import REPO

FETCH = "async def fetch(n):\n    return {'n': n}\n\n"
# The code with the fault written as «wrong→right», then the input, the result and the kind.
CASES = {
    "a module, after the docstring and the other imports": (
        '"""Doc."""\nimport os  # kept\n«→import math\n»\ndef f(x):\n    return math.floor( x )\n',
        *({"x": 2.5}, 2, "missing_import"),
    ),
    "several imports in one attempt, for a decorated function": (
        "«→import functools\nfrom typing import List\n\n\n»@functools.cache\n"
        "def f(x) -> List[int]:\n    return [x]\n",
        *([1], [1], "missing_import"),
    ),
    "the class datetime, not the module": (
        "«→from datetime import datetime\n\n\n»def f():\n"
        "    return datetime.fromisoformat('2020-01-02').year\n",
        *(None, 2020, "missing_import"),
    ),
    "a name, in a method, leaving strings and comments alone": (
        "class f:\n    @staticmethod\n    def go(total):\n"
        "        return 'totl', «totl→total»+«totl→total»  # totl\n",
        *([2], ["totl", 4], "misspelt_name"),
    ),
    "a name that is also in itertools": (
        "def f(counts):\n    return «count→counts»[0]\n",
        *([[7]], 7, "misspelt_name"),
    ),
    "a name that is being updated": (
        "def f():\r\n\ttotal = 1\r\n\t«totl→total» += 1\r\n\treturn total\r\n",
        *(None, 2, "misspelt_name"),
    ),
    "an attribute": (
        "async def f(text):\n    return (text\n        .«uper→upper»())\n",
        *({"text": "a"}, "A", "misspelt_attribute"),
    ),
    "a key, but not the result's key": (
        "def f(row):\n    a = row['«Unit Price→unit_price»']\n"
        "    return {'Unit Price': a + row['«Unit Price→unit_price»']}\n",
        *({"row": {"unit_price": 2}}, {"Unit Price": 4}, "mismatched_key"),
    ),
    "a key held in a constant": (
        "KEY = '«Name→name»'\ndef f(row):\n    return row[KEY]\n",
        *([{"name": "x"}], "x", "mismatched_key"),
    ),
    "a column of a data frame": (
        "import pandas as pd\ndef f():\n    table = pd.read_csv('s.csv')\n"
        "    return table.groupby('region')[\"«Revenue→ revenue»\"].sum().to_dict()\n",
        *(None, {"north": 3}, "mismatched_key"),
    ),
    "an await that needs brackets": (
        FETCH + "async def f():\n    return «→(await »fetch(1)«→)»['n']  # one\n",
        *(None, 1, "missing_await"),
    ),
    "an await whose absence raises nothing, beside coroutines that are gathered": (
        "import asyncio\n" + FETCH + "async def f():\n    jobs = [fetch(1)]\n"
        "    return [await asyncio.gather(*jobs), «→await »fetch(2)]\n",
        *(None, [[{"n": 1}], {"n": 2}], "missing_await"),
    ),
    "an await of a method, in a generator expression": (
        "class f:\n    async def one(self):\n        return 1\n    async def go(self):\n"
        "        return sum(«→[await »self.one() for _ in 'ab'«→]»)\n",
        *(None, 2, "missing_await"),
    ),
}


def versions(marked):
    wrong = right = ""
    for index, part in enumerate(marked.replace("»", "«").split("«")):
        before, after = part.split("→") if index % 2 else (part, part)
        wrong, right = wrong + before, right + after
    return wrong, right


@pytest.fixture(scope="module")
def builder(interpreter):
    """With no model."""
    folder, agents = REPO / "agents/builder", {"python-exec": interpreter}
    with TestAgent(folder, agents=agents, environment={"MODEL_ENDPOINTS": ""}) as agent:
        yield agent.sync


@pytest.mark.parametrize(("marked", "given", "result", "kind"), CASES.values(), ids=CASES)
def test_a_rule_repairs(builder, marked, given, result, kind):
    wrong, right = versions(marked)
    request = {"code": wrong, "function": "f.go" if "class f" in wrong else "f", "input": given}
    files = {"s.csv": "region, revenue\nnorth,1\nnorth,2\n"}
    answer = builder.call("execute_with_recovery", request | {"files": files})
    assert answer["code"] == right, answer["errors"]
    assert (answer["success"], answer["verified"], answer["result"]) == (True, False, result)
    [error] = answer["errors"]
    assert (error["kind"], error["fix_source"], error["outcome"]) == (kind, "rule", "fixed")


def test_three_faults_take_three_attempts_and_a_fourth_is_one_too_many(builder):
    code = "def f(text):\n    a = txt.strip()\n    b = a.uper()\n    return math.floor(len(b))\n"
    request = {"code": code, "function": "f", "input": "ab ", "tests": "assert f(' x') == 1"}
    answer = builder.call("execute_with_recovery", request)
    assert [each["outcome"] for each in answer["errors"]] == ["progressed", "progressed", "fixed"]
    assert (answer["result"], answer["verified"]) == (2, True)

    code = code.replace("len(b)", "lenn(b)")
    answer = builder.call("execute_with_recovery", request | {"code": code})
    assert (answer["success"], answer["code"]) == (False, code)
    assert [bool(each["fix_code"]) for each in answer["errors"]] == [True, True, True, False]
    assert "lenn" in answer["errors"][-1]["root_cause"]


def test_an_error_that_no_rule_covers_is_diagnosed_and_names_the_settings(builder):
    code = "def f(items):\n    return 1 / len(items)\n"
    answer = builder.call("execute_with_recovery", {"code": code, "function": "f", "input": [[]]})
    [error] = answer["errors"]
    assert (error["error_type"], error["error_message"]) == (
        "ZeroDivisionError",
        "division by zero",
    )
    assert 'File "solution.py", line 2, in f' in error["stack_trace"]
    assert "`return 1 / len(items)`" in error["root_cause"]
    assert "divisor" in error["suggested_fix"]
    assert "MODEL_ENDPOINTS" in error["reason"]
    assert (answer["success"], error["fix_code"]) == (False, None)
