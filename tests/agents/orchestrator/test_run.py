"""The orchestrator with the real planner, a scripted model and no supervisor."""

import shutil
from contextlib import AsyncExitStack

import pytest

from par_worker.testing import TestAgent
from tests.support.model_server import Fail, ScriptedModel
from tests.support.supervisor import REPO
from tests.support.team import call, plan, write_shop

ORDER = call("a", "order", {"number": 7})
TELL = call("b", "send", {"to": "{{a.email}}", "text": "Got {{a.items}}", "copies": "{{a.count}}"})
TOLD = 'send ada@shop.test Got ["tea", "{{files}}"] 2'


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


class Team:
    def __init__(self, folder, model, stack):
        self._folder, self._model, self._open = folder, model, stack.enter_async_context

    async def start(self, *plans, settings=None, crash_at=None, **input):
        self._model.script(*plans)
        folder = shutil.copytree(REPO / "agents/orchestrator", self._folder / "orchestrator")
        manifest = folder / "agent.yaml"
        manifest.write_text(manifest.read_text().replace("calls: [", "calls: [shop, "))
        env = self._model.env | {"MCP_SERVERS": ""}
        self._shop = await self._open(TestAgent(write_shop(self._folder / "shop"), environment=env))
        planner = await self._open(TestAgent(REPO / "agents/planner", environment=env))
        agents = {"shop": self._shop, "planner": planner}
        agent = await self._open(TestAgent(folder, agents=agents, settings=settings))
        return await agent.start("run", {"goal": "Tell the buyer", **input}, crash_at=crash_at)

    @property
    def calls(self):
        file = self._shop.workspace / "calls"
        return file.read_text().splitlines() if file.exists() else []


@pytest.fixture
async def team(tmp_path, model):
    async with AsyncExitStack() as stack:
        yield Team(tmp_path, model, stack)


def states(run):
    return [(task["id"], task["state"]) for task in run.output["tasks"]]


async def test_results_are_passed_on_and_never_read_as_references(team, model):
    run = await team.start(plan(TELL, ORDER, call("c", "think", needs=["b"])), "Hm.")
    assert team.calls == ["order 7", TOLD]
    assert run.output["status"] == "completed"
    assert run.output["answer"].endswith("- Do b\n  Sent.\n- Do c\n  Hm.")
    assert run.output["usage"]["input_tokens"] == sum(count for count, _ in model.counted)
    assert '"planner"' not in model.requests[0].text


async def test_independent_tasks_run_at_the_same_time(team):
    run = await team.start(plan(call("x", "meet"), call("y", "meet")))
    assert [task["output"] for task in run.output["tasks"]] == ["met", "met"]


async def test_a_task_gets_the_files_of_those_that_it_needs(team):
    def write(id, **more):
        return call(id, "write", {"name": f"{id}.py", "files": "{{files}}"}, **more)

    tasks = write("x"), write("other"), write("y", needs=["x"]), write("z", needs=["y"])
    run = await team.start(plan(*tasks), files={"mine.py": ""})
    written = {each["filename"]: each["code"] for each in run.output["artifacts"]}
    assert written["z.py"] == "mine.py x.py y.py" and written["other.py"] == "mine.py"


async def test_after_a_failure_it_plans_the_rest_and_repeats_nothing(team, model):
    first = plan(ORDER, call("f", "fail", needs=["a"]), TELL | {"needs": ["f"]})
    run = await team.start(first, plan(ORDER | {"id": "again"}, TELL))
    assert team.calls == ["order 7", TOLD]
    assert run.output["status"] == "completed"
    assert states(run)[:3] == [("a", "done"), ("f", "failed"), ("b", "skipped")]
    assert "Failed, and planned again:\n- Do f" in run.output["answer"]
    assert "The shop is closed." in model.requests[1].text
    assert "ada@shop.test" in model.requests[1].text


async def test_planning_again_is_bounded(team, model):
    run = await team.start(*[plan(call("f", "fail"))] * 3, settings={"max_replans": 1})
    assert run.output["status"] == "failed" and len(model.requests) == 2
    assert run.output["answer"].startswith("Not done:\n- Do f (failed): ")


async def test_an_impossible_part_is_reported_with_what_needs_it(team):
    fly = {"id": "fly", "goal": "Fly", "impossible": "No agent flies."}
    run = await team.start(plan(ORDER, fly, TELL | {"needs": ["fly"]}))
    assert run.output["status"] == "partial"
    assert run.output["answer"].endswith(
        "Not done:\n- Fly (impossible): No agent flies.\n- Do b (skipped): It needs fly."
    )


async def test_a_failure_in_an_output_or_a_missing_value_fails_the_task(team):
    write = call("w", "write", {"name": "a.py", "files": {}, "outcome": "timeout"})
    beyond = call("b", "send", {"to": "{{a.items.9}}", "text": ""})
    settings = {"success": {"shop": {"outcome": "passed"}}}
    output = (await team.start(plan(write, ORDER, beyond), Fail(400), settings=settings)).output
    assert (output["status"], output["artifacts"]) == ("partial", [])
    for said in ("with outcome timeout", "{{a.items.9}} is not in", "No plan could be made"):
        assert said in output["answer"]


async def test_with_no_first_plan_the_run_fails_and_can_be_resumed(team):
    run = await team.start(Fail(400, "no such model"), plan(ORDER))
    assert "no such model" in run.error.message
    await run.resume()
    assert run.output["status"] == "completed"


async def test_each_plan_waits_for_approval(team):
    run = await team.start(plan(ORDER, call("f", "fail")), plan(TELL), approve_plan=True)
    assert '- a: shop.order {"number": 7}' in run.waiting_for["question"] and not team.calls
    await run.answer(True)
    assert "- b: shop.send" in run.waiting_for["question"]
    await run.answer(False)
    assert (run.output["status"], team.calls) == ("rejected", ["order 7"])


async def test_a_plan_that_nobody_approves_is_rejected(team):
    long = call("b", "send", {"to": "x", "text": "\x01" * 40_000})
    run = await team.start(plan(long), approve_plan=True)
    assert "cut short" in run.waiting_for["question"]
    await run.skip(7 * 86400)
    assert (run.output["status"], team.calls) == ("rejected", [])


async def test_a_long_input_hides_no_other_call_from_the_approver(team):
    long = call("b", "send", {"to": "x", "text": "y" * 40_000})
    run = await team.start(plan(long, ORDER | {"needs": ["b"]}), approve_plan=True)
    assert '- a: shop.order {"number": 7}' in run.waiting_for["question"]


async def test_the_operator_can_require_approval_that_the_caller_did_not_ask_for(team):
    run = await team.start(plan(ORDER), settings={"require_approval": True}, approve_plan=False)
    assert "shop.order" in run.waiting_for["question"] and not team.calls


async def test_a_plan_cannot_call_an_internal_export(team, model):
    run = await team.start(plan(call("h", "hidden", {"number": 1})), plan(ORDER))
    assert (states(run), team.calls) == ([("a", "done")], ["order 7"])
    assert "hidden" not in model.requests[0].text


async def test_a_crash_repeats_only_the_task_under_way(team):
    run = await team.start(plan(ORDER, TELL), crash_at="tool shop__send")
    assert (run.output["status"], team.calls) == ("completed", ["order 7", TOLD, TOLD])
