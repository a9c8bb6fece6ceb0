"""execute_with_recovery with a model: what is asked, dropped, and remembered."""

import pytest

from par_worker import CallError
from par_worker.testing import TestAgent
from tests.agents.builder.samples import fix_reply
from tests.support.model_server import Fail, Say
from tests.support.supervisor import REPO

MEAN = "def mean(values):\n    # Empty lists happen.\n    return sum(values) / len(values)\n"
GUARDED = (
    "def mean(values):\n    if not values:\n        return 0\n    return sum(values)/len(values)\n"
)


@pytest.fixture(scope="module")
def agent(interpreter, model):
    options = {
        "environment": model.env | {"MODEL_RETRIES": "0"},
        "settings": {"history_entries": 2},
    }
    with TestAgent(REPO / "agents/builder", agents={"python-exec": interpreter}, **options) as it:
        yield it


@pytest.fixture
def recover(agent, model):
    model.script()
    agent.sync.call("clear_history")

    def call(code=MEAN, function="mean", input=([],), principal="test", **more):
        request = {"code": code, "function": function, "input": input, **more}
        return agent.sync.call("execute_with_recovery", request, principal=principal)

    return call


def test_code_that_works_is_left_alone(recover, model):
    answer = recover(input={"values": [1, 2]}, tests=[{"input": [[4]], "output": 4}])
    assert (answer["success"], answer["verified"], answer["result"]) == (True, True, 1.5)
    assert (answer["code"], answer["errors"], model.requests) == (MEAN, [], [])


def test_an_assertion_in_a_helper_that_a_test_calls_counts(recover):
    tests = "def check(n):\n    assert mean([2]) == n\ndef test_it():\n    check({})"
    verdicts = [recover(input=[[1]], tests=tests.format(n), max_retries=0) for n in (2, 3)]
    assert [answer["verified"] for answer in verdicts] == [True, False]


def test_a_models_fix_keeps_the_comments_and_is_then_known_to_that_caller(recover, model, agent):
    model.script(fix_reply(GUARDED, "The list is empty."))
    answer = recover(tests="def test_it():\n    assert mean([2, 4]) == 3")
    assert (answer["result"], answer["verified"]) == (0, True)
    assert "# Empty lists happen.\n    return sum(values) / len(values)" in answer["code"]
    assert answer["errors"][0]["root_cause"] == "The list is empty."
    assert "ZeroDivisionError" in model.requests[0].text

    model.script()
    other = "class Stats:\n    def mean(self, values):\n        return sum(values) / len(values)\n"
    plain = "def mean(values):\n    return sum(values) / len(values)\n"
    assert recover()["errors"][0]["fix_source"] == "memory"
    assert model.requests == []
    [lesson] = agent.sync.call("list_history")["lessons"]
    assert (lesson["signature"], lesson["uses"]) == ("ZeroDivisionError: division by zero", 2)

    assert agent.sync.call("list_history", principal="other") == {"lessons": []}
    assert not recover(principal="other")["success"]
    assert agent.sync.call("clear_history", principal="other") == {"cleared": 0}
    assert agent.sync.call("clear_history") == {"cleared": 1}
    assert not recover()["success"]

    model.script(fix_reply(GUARDED))
    recover(plain)
    assert recover(other, "Stats.mean")["errors"][0]["fix_source"] == "memory"


def test_the_history_keeps_only_the_newest(recover, agent):
    for slip in ("valus", "vales", "vlues"):
        recover(f"def mean(values):\n    return {slip}\n")
    kept = [each["signature"].split("'")[1] for each in agent.sync.call("list_history")["lessons"]]
    assert kept == ["vlues", "vales"]


def test_after_three_dropped_attempts_the_original_comes_back(recover, model, agent):
    worse = MEAN.replace("    return", "    values.sort(1)\n    return")
    model.script(fix_reply(MEAN.replace(" / ", "/")), fix_reply(worse), fix_reply(worse + "\n"))
    answer = recover()
    assert (answer["success"], answer["code"], answer["result"]) == (False, MEAN, None)
    reasons = [each["reason"] for each in answer["errors"]]
    assert reasons[0] == "It changes nothing."
    assert reasons[1].startswith("It makes things worse: TypeError")
    assert reasons[2] == "It repeats an earlier attempt."
    assert "values.sort(1)" in answer["errors"][1]["fix_code"]
    assert "makes things worse" in model.requests[2].text
    assert agent.sync.call("list_history") == {"lessons": []}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (fix_reply("def mean(values:\n"), "fails a check"),
        (fix_reply("from os import system as s\ndef mean(values):\n    s('')\n"), "os.system"),
        (
            fix_reply("def mean(values):\n  try:\n    return 1/0\n  except Exception:\n    pass\n"),
            "hides errors",
        ),
        (fix_reply("def mean(values):\n    return 1 / len(values)\n"), "still there"),
        (fix_reply("def mean(values):\n    return invented(values)\n"), "makes things worse"),
        (Say('{"code": "def mean(values):\\n    return', cut_off=True), "cut off"),
        (Fail(500), "could not be asked"),
    ],
)
def test_an_unsound_fix_is_dropped(recover, model, reply, reason):
    model.script(reply)
    answer = recover(max_retries=1)
    assert (answer["success"], answer["code"]) == (False, MEAN)
    assert reason in answer["errors"][0]["reason"]


def test_a_wrong_result_is_repaired_against_the_tests(recover, model):
    wrong, tests = "def mean(values):\n    return 0\n", ["assert mean([2]) == 2"]
    answer = recover(wrong, input=[[1]], tests=tests, max_retries=0)
    assert (answer["success"], answer["verified"]) == (True, False)
    assert answer["errors"][0]["kind"] == "wrong_result"
    model.script(fix_reply(MEAN))
    answer = recover(wrong, input=[[1]], tests=tests)
    assert (answer["result"], answer["verified"]) == (1, True)


def test_a_syntax_error_goes_to_the_model(recover, model):
    model.script(fix_reply(f"```python\n{MEAN}```"))
    answer = recover(MEAN.replace("):", ")"), input=[[3]])
    assert (answer["result"], answer["code"], answer["errors"][0]["line"]) == (3, MEAN, 1)


@pytest.mark.parametrize(
    ("body", "given", "kind", "cause"),
    [
        ("open('sales.csv')", [1], "missing_file", "sales.csv is missing"),
        ("raise ValueError('too few')", [1], "bad_input", "too few"),
        ("{'a': 1}[values]", ["b"], "bad_input", "asks for 'b'"),
        ("pass", {}, "bad_input", "missing a required argument"),
    ],
)
def test_a_fault_in_the_input_is_reported_and_not_repaired(
    recover, model, body, given, kind, cause
):
    answer = recover(f"def mean(values):\n    {body}\n", input=given)
    [error] = answer["errors"]
    assert (error["fault"], error["kind"], error["fix_code"]) == ("input", kind, None)
    assert cause in error["root_cause"]
    assert (answer["success"], model.requests) == (False, [])


def test_the_model_may_find_the_fault_in_the_input(recover, model):
    model.script({"fault": "input", "root_cause": "The list is empty.", "code": GUARDED})
    answer = recover()
    assert (answer["success"], answer["code"]) == (False, MEAN)
    assert [(e["fault"], e["root_cause"]) for e in answer["errors"]] == [
        ("input", "The list is empty.")
    ]


def test_code_that_ends_its_process_is_a_failure(recover):
    answer = recover("import os\ndef mean(values):\n    os._exit(0)\n", max_retries=0)
    assert (answer["success"], answer["errors"][0]["error_type"]) == (False, "SessionCrashed")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"function": "median"}, "It defines: mean"),
        ({"tests": "mean([1])"}, "assert nothing"),
        ({"tests": "def check():\n    assert mean([1]) == 2"}, "no assertion would run"),
        ({"tests": "assert 1\nif __name__ == '__main__':\n    assert 0"}, "Move its assertions"),
        ({"tests": "class Checks(TestCase):\n    def test(self): assert 0"}, "no parameters"),
        ({"tests": "assert ("}, "not valid Python"),
        ({"tests": "def test_it(tmp_path):\n    assert 0"}, "no parameters"),
        ({"tests": [{"input": [[1]]}]}, "check nothing"),
        ({"files": {"../x": ""}}, "relative path"),
        ({"files": {"solution.py": ""}}, "Rename"),
        ({"code": "#" * 200_001}, "at most 200000"),
    ],
)
def test_a_bad_request_is_refused(recover, change, message):
    with pytest.raises(CallError, match=message) as refusal:
        recover(**change)
    assert refusal.value.status == 422
