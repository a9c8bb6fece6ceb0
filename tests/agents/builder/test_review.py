"""review_trial on an agent of several files: what the model sees, and what it may change."""

import pytest

from par_worker.testing import TestAgent
from tests.agents.builder.samples import fix_reply
from tests.support.supervisor import REPO

MANIFEST = "name: shop\nversion: 1\nexports: [{name: run, handler: main:run}]\n"
MAIN = "import prices\n\n\ndef run(n):\n    return prices.total(-n)\n"
PRICES = "def total(n):\n    if n < 0:\n        raise ValueError('negative')\n    return n\n"
ROWS = "".join(f"row {number}\n" for number in range(10))
FILES = {"agent.yaml": MANIFEST, "main.py": MAIN, "prices.py": PRICES, "requirements.txt": ""}
FILES |= {"rates.txt": ROWS.replace("row", "rate"), "sales.csv": ROWS, "sample.txt": ROWS}
TRACE = """\
Traceback (most recent call last):
  File "/code/main.py", line 5, in run
  File "/code/prices.py", line 3, in total
ValueError: negative
"""
ERROR = {"code": "handler_error", "message": "ValueError: negative", "status": 500, "trace": TRACE}
MENDED = MAIN.replace("-n", "n")


@pytest.fixture(scope="module")
def builder(model):
    with TestAgent(REPO / "agents/builder", environment=model.env | {"MCP_SERVERS": ""}) as agent:
        yield agent.sync


@pytest.fixture
def review(builder, model):
    builder.call("clear_history")

    def call(*replies, error=ERROR, **more):
        model.script(*replies)
        request = {"files": FILES, "export": "run", "examples": [], "trial": {"error": error}}
        return builder.call("review_trial", request | {"data_files": ["sample.txt"]} | more)

    return call


def change(file, code, **more):
    return fix_reply(code) | {"file": file, **more}


def test_a_callers_bad_value_is_fixed_in_the_caller_and_then_remembered(review, model):
    answer = review(change("main.py", MENDED))
    assert (answer["verdict"], answer["changes"]) == ("try", {"main.py": MENDED})
    [attempt] = answer["errors"]
    assert [attempt[k] for k in ("fault", "file", "fix_file")] == ["code", "prices.py", "main.py"]
    assert review(error=None, progress=answer["progress"])["verdict"] == "passed"
    again = review()
    assert (again["changes"], again["errors"][0]["fix_source"]) == ({"main.py": MENDED}, "memory")


def test_without_a_model_the_input_is_still_blamed(review, monkeypatch):
    monkeypatch.setenv("MODEL_ENDPOINTS", "")
    assert [each["fault"] for each in review()["errors"]] == ["input"]


def test_one_fix_may_change_several_files(review):
    manifest = f"{MANIFEST}dependencies: [regex]\n"
    both = change("main.py", MENDED, also=[{"file": "agent.yaml", "code": manifest}])
    answer = review(both, may_change_access=True)
    assert answer["changes"] == {"main.py": MENDED, "agent.yaml": manifest}
    assert answer["errors"][0]["diff"].count("+++ b/") == 2

    refused = {"code": "install_failed", "message": "There is no regex.", "status": 422}
    answer = review(change("main.py", MENDED), error=refused, progress=answer["progress"])
    assert "There is no regex." in answer["errors"][0]["reason"]
    assert answer["changes"] == {"main.py": MENDED}


def test_a_dependency_that_does_not_install_is_no_progress_from_a_failed_start(review):
    unstarted = {"code": "start_failed", "message": TRACE, "status": 422}
    widened = change("agent.yaml", f"{MANIFEST}dependencies: [regex]\n")
    progress = review(widened, error=unstarted, may_change_access=True)["progress"]
    refused = {"code": "install_failed", "message": "There is no regex.", "status": 422}
    answer = review(change("main.py", MENDED), error=refused, progress=progress)
    assert (answer["errors"][0]["outcome"], answer["changes"]) == ("dropped", {"main.py": MENDED})


def test_a_file_is_shown_whole_before_it_is_changed(review, model):
    answer = review(change("rates.txt", "a guess"), change("rates.txt", "rate 1\n"))
    assert ["rate 9" in request.text for request in model.requests] == [False, True]
    assert (answer["changes"], len(answer["errors"])) == ({"rates.txt": "rate 1\n"}, 1)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (change("sales.csv", "made up"), "is data"),
        (change("sample.txt", "made up"), "is data"),
        (change("../new.py", "pass"), "not one of the agent's"),
        (change("agent.yaml", MANIFEST.replace("shop", "bank")), "renames"),
        (change("agent.yaml", f"{MANIFEST}network: maybe"), "fails a check"),
        (change("agent.yaml", f"{MANIFEST}calls: ['*']"), "nobody can approve"),
        (change("requirements.txt", "regex\n"), "nobody can approve"),
        (change("main.py", MAIN), "changes nothing"),
    ],
)
def test_an_unsound_change_is_dropped_and_the_model_is_told(review, model, reply, reason):
    answer = review(reply, {"fault": "environment", "root_cause": "The bank is shut."})
    assert reason in answer["errors"][0]["reason"]
    assert reason in model.requests[1].text.partition("--- Attempts so far")[2]
    assert "row 9" not in model.requests[1].text
    assert (answer["verdict"], answer["errors"][1]["fault"]) == ("failed", "environment")


def test_progress_from_the_released_builder_goes_on(review):
    mended = PRICES.replace("raise ValueError('negative')", "return -n")
    progress = review(fix_reply(mended))["progress"]
    del progress["pending"], progress["errors"][0]["fix_file"]
    assert review(error=None, progress=progress)["changes"] == {"prices.py": mended}
