"""What the agent does with each kind of reply, through a real model client."""

import json

import pytest

from par_worker import CallError
from tests.support.model_server import Fail, Say
from tests.support.react import FIX, act, finish

WRITE = act("write_file", path="new.py", content="def f():\n    return 1\n")


def actions(result):
    return [step["action"] for step in result["steps"]]


@pytest.mark.parametrize("api", ["env", pytest.param("anthropic_env", marks=pytest.mark.heavy)])
async def test_native_calls_json_and_xml_in_one_run(run, model, api):
    result = await run(
        Say("Looking.", tool_calls=[("list_files", {}), ("read_file", {"path": "README.md"})]),
        f"Now the fix:\n```json\n{json.dumps(FIX)[:-1]}\n```",
        '<tool>finish</tool><input>{"answer": "Fixed.", "status": "completed"}</input>',
        environment=getattr(model, api),
    )
    assert actions(result) == ["list_files", "read_file", "edit_file", "finish"]
    assert (result["status"], result["answer"]) == ("completed", "Fixed.")
    assert "Prices are kept in whole cents" in model.requests[1].text
    assert "search_knowledge" in json.dumps(model.requests[0].body["tools"])


async def test_a_readme_with_code_fences_is_kept_exactly(run):
    readme = '# Use\n\n```json\n{"action": "finish"}\n```\n\n```python\nprint("<think>")\n```\n'
    reply = json.dumps(act("write_file", path="README.md", content=readme))
    result = await run(f"```json\n{reply}\n```", finish())
    assert result["artifacts"] == [
        {"filename": "README.md", "language": "markdown", "code": readme}
    ]


@pytest.mark.parametrize(
    "reply",
    [
        Say(json.dumps(WRITE)[:-12], cut_off=True),
        Say(json.dumps(WRITE)[:-2], cut_off=True),
        Say(json.dumps(act("run_python", code="print(1)")), cut_off=True),
        Say(tool_calls=[("write_file", WRITE["input"])], cut_off=True),
    ],
)
async def test_a_reply_that_was_cut_off_writes_and_runs_nothing(run, model, reply):
    result = await run(reply, finish())
    assert (actions(result), result["diff"]) == ([None, "finish"], "")
    assert "cut off" in model.requests[1].messages[-1]["content"]


@pytest.mark.parametrize(
    "reply",
    [json.dumps(WRITE)[:-12], Say(tool_calls=[("write_file", json.dumps(WRITE["input"])[:-12])])],
)
async def test_a_cut_that_the_server_does_not_report_writes_nothing_either(run, model, reply):
    assert (await run(reply, finish()))["diff"] == ""
    assert "Nothing was run" in model.requests[1].messages[-1]["content"]


async def test_only_the_action_after_the_thinking_runs(run):
    result = await run(f"<think>{json.dumps(WRITE)}</think>{json.dumps(FIX)}", finish())
    assert [artifact["filename"] for artifact in result["artifacts"]] == ["shop/pricing.py"]


async def test_an_invented_observation_and_answer_are_dropped(run, model):
    reply = f"{json.dumps(act('list_files'))}\nObservation: INVENTED\n{json.dumps(finish('Early'))}"
    result = await run(reply, finish("Later"))
    assert (actions(result), result["answer"]) == (["list_files", "finish"], "Later")
    assert "INVENTED" not in model.requests[1].text


async def test_a_native_finish_beside_another_call_waits_for_its_result(run):
    both = Say(tool_calls=[("finish", {"answer": "Early"}), ("list_files", {})])
    assert (await run(both, finish("Later")))["answer"] == "Later"


async def test_mistakes_get_a_hint_that_says_how_to_go_on(run):
    result = await run(
        "The bug is probably in pricing.",
        act("readfile", path="README.md"),
        act("edit_file", path="README.md", old="Shop"),
        act("read_file", path="pricing.py"),
        act("read_file", path="README.md", start=None, end="1"),
        finish(),
    )
    said = [step["observation"] for step in result["steps"]]
    assert "Reply with exactly one JSON object" in said[0]
    assert "no tool 'readfile'. Your tools include: read_file" in said[1]
    assert "new: Field required. Use edit_file{path, old, new}" in said[2]
    assert "Did you mean shop/pricing.py?" in said[3]
    assert said[4] == "README.md, lines 1-1 of 3\n1|# Shop"


async def test_a_model_that_never_acts_is_stopped(run, model):
    result = await run(default="Hmm.")
    assert (result["status"], result["reason"]) == ("gave_up", "unreadable")
    assert len(model.requests) == 5


async def test_an_edit_reports_only_the_lint_findings_it_brought(run):
    files = {"a.py": "import os\n\nx = 1\n"}
    result = await run(
        act("edit_file", path="a.py", old="x = 1", new="x = 2"),
        act("edit_file", path="a.py", old="x = 2", new="x = y"),
        finish(),
        files=files,
    )
    harmless, harmful, _ = (step["observation"] for step in result["steps"])
    assert "problems" not in harmless
    assert harmful.endswith("new problems:\na.py:3: F821 Undefined name `y`")


async def test_a_server_without_tool_calls_gets_text(run, model):
    result = await run(Fail(400, "this model does not support tools"), FIX, finish())
    assert result["status"] == "completed"
    assert ["tools" in request.body for request in model.requests] == [True, False, False]


async def test_a_model_failure_is_an_error_at_first_and_later_keeps_the_work(run):
    with pytest.raises(CallError) as caught:
        await run(Fail(400, "no such model"))
    assert caught.value.status == 502

    result = await run(FIX, Fail(400, "no such model"))
    assert (result["status"], result["reason"]) == ("gave_up", "model_error")
    assert "no such model" in result["answer"]
    assert "// 100" in result["diff"]


@pytest.mark.parametrize("value", ['"\\ud83d"', "[" * 300 + "]" * 300])
async def test_input_that_json_cannot_return_is_refused(run, value):
    reply = f'{{"action": "write_file", "input": {{"path": "a", "content": {value}}}}}'
    result = await run(reply, finish())
    assert (result["status"], result["diff"]) == ("completed", "")
    assert "Nothing was run" in result["steps"][0]["observation"]
