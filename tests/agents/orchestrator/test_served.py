"""What takes a supervisor: idling, one budget for the tree, and cancelling."""

import signal

import pytest

from tests.support import runs
from tests.support.model_server import Say, ScriptedModel
from tests.support.supervisor import Supervisor, wait_until, write_agent
from tests.support.team import call, plan, write_shop

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def sup(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("par")
    with Supervisor(folder, env=model.env, bundled="orchestrator,planner,chat") as sup:
        # Far sooner than their idle_timeout, since nobody has called them.
        for name in ("planner", "orchestrator"):
            sup.wait_for_state(name, "idle")
        sup.deploy(write_shop(folder / "shop"))
        sup.configure("orchestrator", {"calls": "planner,shop", "budget.tokens_per_run": "50000"})
        yield sup


def start(sup, **input):
    return runs.start(sup, "orchestrator", "run", {"goal": "Do it", **input})


def test_agents_that_idle_are_installed_after_the_others(sup):
    log = sup.output()
    assert log.index("chat 1.0.0 is running") < log.index("planner 1.0.0 is running")
    assert sup.status("orchestrator")["warnings"] == []


def test_one_that_is_called_as_it_is_installed_gets_its_whole_idle_time(tmp_path):
    timer = "{name: timer, version: '1', idle_timeout: 2s, exports: [{name: f, handler: 'main:f'}]}"
    with Supervisor(tmp_path / "par", bundled="planner") as sup:
        assert sup.call("planner", "plan").status_code == 422
        sup.deploy(write_agent(tmp_path / "timer", timer, "def f(): pass"))
        sup.wait_for_state("timer", "idle")
        assert sup.status("planner")["state"] == "running"


def test_the_planner_can_have_a_model_of_its_own(sup, model):
    sup.configure("planner", {"environment.MODEL_NAME": "cheap"})
    model.script(plan(call("a", "think")), "Hm.")
    assert sup.result("orchestrator", "run", {"goal": "Think"})["status"] == "completed"
    assert [request.body["model"] for request in model.requests] == ["cheap", "scripted"]


@pytest.mark.parametrize("export", ["think", "think_durably"])
def test_one_budget_covers_every_agent_in_the_tree(sup, model, export):
    tasks = call("a", export), call("b", export, needs=["a"]), call("c", export, needs=["b"])
    model.script(plan(*tasks), default=Say("Hm.", usage=(25_000, 1)))
    run = runs.ended(sup, start(sup))
    assert run["output"]["status"] == "budget_exhausted"
    assert [task["state"] for task in run["output"]["tasks"]] == ["done", "done", "failed"]
    assert "orchestrator's budget of 50,000" in run["output"]["answer"]
    assert run["usage"]["input_tokens"] == sum(count for count, _ in model.counted)
    assert run["output"]["usage"] == run["usage"]


def test_the_budget_outlives_a_restart(sup, model):
    first = plan(call("a", "think"), call("f", "fail"))
    model.script(
        first,
        Say("Hm.", usage=(30_000, 1)),
        plan(call("b", "think_durably"), call("c", "think_durably", needs=["b"])),
    )
    model.default = Say("Hm.", usage=(20_000, 1))
    run = start(sup, approve_plan=True)
    for attempt in (1, 2):
        wait_until(lambda n=attempt: (it := runs.get(sup, run))["waits"] and it["attempt"] == n)
        if attempt == 2:
            sup.restart(signal.SIGKILL)
        runs.act(sup, run, "answer", value=True)
    output = runs.ended(sup, run)["output"]
    assert (output["status"], output["tasks"][-1]["state"]) == ("budget_exhausted", "failed")


def test_cancelling_reaches_every_task(sup, model):
    model.script(plan(call("a", "hang"), call("b", "hang_durably")))
    run = start(sup)
    wait_until(lambda: runs.notes(sup, "shop", "calls").count("began") == 2)
    runs.act(sup, run, "cancel")
    wait_until(lambda: runs.notes(sup, "shop", "calls").count("cancelled") == 2)
    assert runs.ended(sup, runs.listed(sup, agent="shop")[-1]["id"])["state"] == "cancelled"
