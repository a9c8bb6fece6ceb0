import json

import pytest

from par_worker import CallError
from tests.support.model_server import Fail, Say
from tests.worker.model.providers import chat


@pytest.fixture
def run(agent_for, model, mcp, tmp_path):
    async def call(workflow, input=None, extra=""):
        environment = model.env | {"MCP_SERVERS": mcp.url, "MODEL_RETRIES": "0"}
        options = {"environment": environment, "workspace": tmp_path / "workspace"}
        async with agent_for(workflow, extra, **options) as agent:
            try:
                return await agent.call("run", input)
            except CallError as error:
                return error

    return call


def calls(*pairs):
    return Say(tool_calls=list(pairs))


def offered(request):
    return {tool["function"]["name"]: tool["function"] for tool in request.body["tools"]}


async def test_a_tool_result_goes_to_the_model_as_data(run, model):
    model.script("<think>hm</think> {{ 6 * 7 }}")
    trap = {"text": "{{ 7 * 7 }}", "n": 3}
    workflow = """
    objectives: [Be brief]
    steps:
      - {id: echo, tool: echo, input: {value: "{{ input }}"}}
      - {id: ask, instruction: "Summarise: {{ steps.echo.text }}", input: "{{ steps.echo }}"}
      - {id: keep, set: {answer: "{{ steps.ask }}"}}
    """
    output = await run(workflow, trap)
    assert output["steps"]["echo"] == trap and output["result"] == {"answer": "{{ 6 * 7 }}"}
    (request,) = model.requests
    assert (
        request.messages[1]["content"]
        == f"Summarise: {{{{ 7 * 7 }}}}\n\nInput:\n{json.dumps(trap)}"
    )
    assert "- Be brief" in request.text and "tools" not in request.body


async def test_an_instruction_with_a_schema_gives_a_value_that_fits(run, model):
    model.script({"total": "12"}, '```json\n{"total": 12}\n```', {"value": False}, "true")
    workflow = """
    steps:
      - id: bill
        instruction: Read the bill.
        schema: {type: object, properties: {total: {type: integer}}, required: [total]}
      - {id: urgent, for_each: [a, b], instruction: "Is it urgent?", schema: {type: boolean}}
      - {id: keep, set: {twice: "{{ steps.bill.total * 2 }}"}}
    """
    steps = (await run(workflow))["steps"]
    assert steps == {"bill": {"total": 12}, "urgent": [False, True], "keep": {"twice": 24}}
    assert "'12' is not of type 'integer'" in model.requests[1].messages[-1]["content"]
    sent = [each.body["response_format"]["json_schema"]["schema"] for each in model.requests]
    assert [each["required"] for each in sent] == [["total"], ["total"], ["value"], ["value"]]


@pytest.mark.parametrize(
    ("reply", "problem"),
    [("Twelve.", "not JSON"), ("NaN", "not JSON"), ({"value": "12"}, "not of type 'number'")],
)
async def test_a_reply_that_twice_misses_the_schema_fails_the_step(run, model, reply, problem):
    model.script(reply, reply)
    error = await run("steps: [{id: a, instruction: Count., schema: {type: number}}]")
    assert (error.code, len(model.requests)) == ("model_reply_unusable", 2)
    assert problem in error.message


async def test_the_model_picks_the_arguments_that_are_not_given(run, model):
    model.script("Sure!", calls(("add", {"a": 1000, "b": 2})))
    output = await run("steps: [{id: a, tool: add, input: {a: 40}, instruction: Add two.}]")
    assert output["result"] == 42
    (tool,) = offered(model.requests[0]).values()
    assert list(tool["parameters"]["properties"]) == tool["parameters"]["required"] == ["b"]
    assert "had 0 tool calls" in model.requests[1].text


async def test_the_model_picks_only_among_the_tools_named(run, model, mcp):
    model.script(calls(("repeat", {"text": "a", "times": 2})))
    assert (await run('steps: [{id: a, tool: "*", instruction: Twice}]'))["result"] == ["a", "a"]
    model.script(default=calls(("fail", {})))
    before = mcp.calls()
    error = await run("steps: [{id: a, tool: [add, echo], instruction: Go}]")
    assert "'fail', which is not on offer" in error.message and mcp.calls() == before
    assert set(offered(model.requests[0])) == {"add", "echo"}


async def test_a_model_that_calls_no_tool_may_not_have_seen_any(run, model):
    model.script(default="I have added them.")
    error = await run("steps: [{id: a, tool: add, instruction: Add two.}]")
    assert "had 0 tool calls" in error.message and "chat template" in error.message


async def test_failures_name_the_step_and_the_item(run, model, mcp):
    error = await run("steps: [{id: a, tool: ad}]")
    assert (error.code, error.status) == ("unknown_tool", 502) and "add" in error.message
    before = len(mcp.calls())
    error = await run("steps: [{id: a, for_each: [x], tool: fail, retries: 1}]")
    assert error.message.startswith("Step a[0]: The tool fail failed")
    assert error.details == {"step": "a", "index": 0} and mcp.calls()[before:] == ["fail"] * 2


async def test_a_cut_off_or_empty_reply_is_not_a_result(run, model):
    model.script(Say("Half a", cut_off=True), "", Fail(500), "Whole")
    assert (await run("steps: [{id: a, instruction: Go, retries: 3}]"))["result"] == "Whole"


async def test_the_limit_on_a_reply_can_be_raised(run, model):
    budget, longer = "budget: {tokens_per_run: 100000}", "constraints: {max_reply_tokens: 9000}\n"
    model.script("a", calls(("add", {"a": 1, "b": 2})), "b")
    steps = (
        "steps: [{id: a, instruction: Go}, {id: b, instruction: Go, tool: add, max_tokens: 7000}]"
    )
    await run(longer + steps, extra=budget)
    await run(longer + "objectives: [Go]", extra=budget)
    assert [sent.max_tokens for sent in model.requests] == [9000, 7000, 9000]

    model.script(default=Say("Half a", cut_off=True, usage=(1, 4096)))
    error = await run("steps: [{id: a, instruction: Go}]", extra=budget)
    assert "at 4,096 tokens" in error.message and "the step's `max_tokens`" in error.message
    assert "max_reply_tokens" in (await run("objectives: [Go]", extra=budget)).message


async def test_a_reply_with_an_unknown_ending_is_not_a_result(run, model):
    model.script(lambda sent: chat(sent, {"content": "I can"}, reason="content_filter"))
    assert "content_filter" in (await run("steps: [{id: a, instruction: Go}]")).message


async def test_a_spent_budget_is_not_retried(run, model, tmp_path, history_of):
    workflow = "steps: [{id: a, instruction: Go, retries: 5}]"
    error = await run(workflow, extra="budget: {tokens_per_run: 5}")
    assert (error.code, error.status, model.requests) == ("budget_exceeded", 429, [])
    assert "step_retrying" not in str(history_of(tmp_path / "workspace"))


async def test_objectives_alone_run_a_cycle(run, model, tmp_path, state_of):
    model.script(
        calls(("add", {"a": 1, "b": 2}), ("fail", {}), ("repeat", {"text": "x", "times": 9000})),
        calls(
            ("workspace_write", {"path": "reports/sum.md", "text": "3"}),
            ("workspace_write", {"path": "../escape", "text": "3"}),
            ("workspace_read", {"path": "reports/sum.md"}),
            ("workspace_read", {}),
            ("state_set", {"values": {"sum": 3}}),
            ("add", "{not json"),
        ),
        "The sum is 3.",
    )
    output = await run("objectives: [Add one and two]", {"tone": "dry"})
    assert (output["result"], output["iterations"]) == ("The sum is 3.", 3)
    assert all(word in model.requests[0].text for word in ("Add one and two", "dry", "1970-"))
    seen = [m["content"] for m in model.requests[-1].messages if m["role"] == "tool"]
    total, failed, long, written, escape, read, incomplete, kept, unreadable = seen
    assert (total, written, read, kept) == ("3", "reports/sum.md", "3", "Kept.")
    assert all(text.startswith("Error: ") for text in (failed, escape, incomplete, unreadable))
    assert "characters left out" in long and len(long) < 21_000
    assert state_of(tmp_path / "workspace")["values"] == {"sum": 3}
    assert not (tmp_path / "escape").exists()


async def test_a_cycle_is_bounded(run, model):
    model.script(default=calls(("add", {"a": 1, "b": 2})))
    error = await run("{objectives: [Never stop], constraints: {max_iterations: 3}}")
    assert error.code == "max_iterations" and len(model.requests) == 3
