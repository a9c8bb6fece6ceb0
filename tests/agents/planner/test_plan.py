"""The planner, with a scripted model and a real agent's schemas."""

import shutil

import pytest

from par_worker import CallError
from par_worker.testing import TestAgent
from tests.support.model_server import Say, ScriptedModel
from tests.support.supervisor import REPO
from tests.support.team import call, plan, write_shop

ORDER = call("a", "order", {"number": 7})
NOTIFY = {
    "match": r"notify order (?P<topic>\w+)",
    "parameters": ["topic"],
    "tasks": [ORDER, call("b", "send", {"to": "{{a.email}}", "text": "About {{topic}}"})],
}


def send(**input):
    return call("b", "send", {"to": "x", "text": "y", **input})


def part(id, **more):
    return {"id": id, "goal": "A part", **more}


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def ask(tmp_path, model):
    folder = shutil.copytree(REPO / "agents/planner", tmp_path / "planner")
    manifest = folder / "agent.yaml"
    manifest.write_text(manifest.read_text().replace("calls: [", "calls: [shop, "))

    async def ask(*replies, goal="Tell the buyer", settings=None, **input):
        model.script(*replies)
        options = {"environment": model.env | {"MCP_SERVERS": ""}, "settings": settings}
        async with (
            TestAgent(write_shop(tmp_path / "shop")) as shop,
            TestAgent(folder, agents={"shop": shop}, **options) as planner,
        ):
            return await planner.call("plan", {"goal": goal, **input})

    return ask


def needs(result):
    return {task["id"]: task["needs"] for task in result["tasks"]}


async def test_each_leaf_needs_what_it_refers_to_and_what_its_ancestors_need(ask, model):
    result = await ask(
        plan(
            part("find"),
            ORDER | {"parent": "find"},
            call("c", "meet", parent="find"),
            send(to="{{a.items.0}}", text="{{a.count}} of them", copies="{{a.count}}"),
            part("after", needs=["find"]),
            call("d", "meet", parent="after"),
        ),
        context={"tone": "polite"},
    )
    assert needs(result) == {"find": [], "a": [], "c": [], "b": ["a"], "after": [], "d": ["a", "c"]}
    assert "Look up an order." in model.requests[0].text and "polite" in model.requests[0].text
    assert result["usage"]["input_tokens"] == model.counted[0][0]


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (plan(call("a", "steal")), "shop.steal is not an export"),
        (plan(call("a", "bank.order")), "bank.order is not an export"),
        (plan(call("a", "order")), "'number' is a required property"),
        (plan(call("a", "order", {"number": "x"})), "input.number: 'x' is not of type 'integer'"),
        (plan(send(cc="z")), "'cc' was unexpected"),
        (plan(send(to="{{z.email}}")), "{{z.email}} refers to no call"),
        (plan(ORDER, send(to="{{a.mail}}")), "no 'mail', only email, count, items"),
        (plan(ORDER, send(to="{{a.items.first}}")), "no 'first' in a value of type array"),
        (plan(ORDER, send(to="{{a.count}}")), "is of type integer, not string"),
        (plan(ORDER, send(copies="{{a.email}}")), "input.copies"),
        (plan(ORDER, send(copies="{{a.count}}!")), "input.copies"),
        (plan(ORDER | {"needs": ["b"]}, send(to="{{a.email}}")), "wait for each other"),
        (plan(part("p"), ORDER | {"parent": "p", "needs": ["p"]}), "wait for each other"),
        (plan(ORDER | {"needs": ["z"]}), "it needs 'z'"),
        (plan(ORDER, ORDER), "Use a new one"),
        (plan(ORDER | {"parent": "z"}), "its parent 'z' is no task"),
        (plan(part("p", parent="q"), part("q", parent="p")), "its own ancestor"),
        (plan(part("0"), *(part(n + 1, parent=n) for n in range(4))), "over 4 levels"),
        (plan(*(call(f"t{n}", "meet") for n in range(31))), "over 30 tasks"),
        (plan(part("p")), "p: refine it"),
        (plan(ORDER, send() | {"parent": "a"}), "only one of these"),
        (plan(part("p", method="z")), "there is no method 'z'"),
        (plan(), "at least 1 item"),
        ("I would rather not.", "not one JSON object"),
        (Say('{"tasks": [', cut_off=True), "cut off"),
    ],
)
async def test_a_faulty_plan_goes_back_with_its_fault(ask, model, reply, fault):
    assert needs(await ask(reply, plan(ORDER))) == {"a": []}
    assert fault in model.requests[1].messages[-1]["content"]


async def test_repairs_are_bounded(ask, model):
    with pytest.raises(CallError, match=r"after 1 repairs\. p: refine it") as raised:
        await ask(*[plan(part("p"))] * 3, settings={"max_repairs": 1})
    assert raised.value.code == "no_valid_plan" and len(model.requests) == 2


async def test_it_says_when_no_agent_can_do_a_part(ask):
    result = await ask(plan(ORDER, part("fly", impossible="No agent flies.")))
    assert [task["impossible"] for task in result["tasks"]] == [None, "No agent flies."]


async def test_a_callers_exports_replace_its_own(ask, model):
    exports = [{"agent": "bank", "export": "pay"}]
    pay = call("p", "bank.pay", {"to": "{{earlier.email}}"}, needs=["earlier"])
    result = await ask(plan(ORDER), plan(pay), exports=exports, results={"earlier": "An order"})
    assert needs(result) == {"p": []} and "Those: bank.pay" in model.requests[1].text


async def test_a_schema_that_points_outside_itself_is_a_fault(ask, model):
    exports = [{"agent": "a", "export": "b", "input_schema": {"$ref": model.url + "/models"}}]
    await ask(plan(call("p", "a.b")), plan(part("p", impossible="No.")), exports=exports)
    assert "schema can't be used" in model.requests[1].text and not model.listings


async def test_a_method_that_matches_needs_no_model(ask, model):
    result = await ask(goal="notify order tea", settings={"methods": {"notify": NOTIFY}})
    assert needs(result) == {"goal": [], "goal-a": [], "goal-b": ["goal-a"]}
    assert result["tasks"][2]["input"] == {"to": "{{goal-a.email}}", "text": "About tea"}
    assert not model.requests


async def test_the_model_may_use_a_method_twice(ask, model):
    uses = [part(id, method="notify", input={"topic": id}) for id in "xy"]
    lacking = plan(part("x", method="notify"))
    result = await ask(lacking, plan(*uses), settings={"methods": {"notify": NOTIFY}})
    assert needs(result)["y-b"] == ["y-a"] and len(result["tasks"]) == 6
    assert "the method needs topic" in model.requests[1].text


async def test_the_model_refines_what_a_method_leaves_open(ask, model):
    methods = {"open": {"match": ".*", "tasks": [part("rest")]}}
    await ask(plan(ORDER), settings={"methods": methods})
    assert "goal-rest: refine it" in model.requests[0].text


async def test_a_method_that_uses_itself_ends(ask, model):
    methods = {"loop": {"match": ".*", "tasks": [part("x", method="loop")]}}
    await ask(plan(ORDER), settings={"methods": methods})
    assert "over 30 tasks" in model.requests[0].text
