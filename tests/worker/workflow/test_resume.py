"""Cuts a run off at each of its stored steps in turn, and resumes it."""

import itertools
import json

import pytest

from par_worker import AgentError, current_context
from par_worker._pod.journal import Journal, JournalSteps
from par_worker._workflow.engine import Engine
from par_worker._workflow.execution import MemorySteps
from tests.support.model_server import Say


class Killed(BaseException):
    pass


class Store(MemorySteps):
    """Dies as it stores its nth step, either with that step on disk or just before."""

    def __init__(self, id, die_at=None, after_saving=True):
        self.results = {}
        super().__init__(id, self.results)
        self._saves, self._die_at, self._after_saving = itertools.count(), die_at, after_saving

    async def keep(self):
        name, result = self.results.popitem()
        dies = next(self._saves) == self._die_at
        if self._after_saving or not dies:
            self.results[name] = json.loads(json.dumps(result))
        if dies:
            raise Killed


@pytest.fixture
async def engine_for(agent_for, model, mcp, tmp_path):
    def make(workflow):
        (tmp_path / "flow.yaml").write_text(workflow)
        engine = Engine(tmp_path / "flow.yaml")
        return lambda store: engine.run({}, current_context(), store)

    async with agent_for("objectives: [x]", environment=model.env | {"MCP_SERVERS": mcp.url}):
        yield make


async def killed_and_resumed(run, store):
    with pytest.raises(Killed):
        await run(store)
    return await run(store)


async def test_no_finished_step_or_item_is_repeated(engine_for, model, mcp):
    run = engine_for("""
    steps:
      - {id: names, tool: repeat, input: {text: a, times: 3}}
      - {id: each, for_each: steps.names, instruction: "Greet {{ item }}"}
      - {id: send, tool: echo, input: {value: {all: "{{ steps.each }}"}}}
    """)
    for save in range(8):
        model.script("one", "two", "three")
        before = len(mcp.calls())
        output = await killed_and_resumed(run, Store(f"run{save}", save))
        assert (output["result"], output["iterations"]) == ({"all": ["one", "two", "three"]}, 5)
        assert mcp.calls()[before:] == ["repeat", "echo"] and len(model.requests) == 3
    model.script(default="unharmed")
    assert await run(Store("has no ninth save", 8))


@pytest.mark.parametrize("after_saving", [True, False])
async def test_set_applies_once(engine_for, after_saving):
    run = engine_for("""
    steps:
      - {id: once, when: not state.n, set: {n: "{{ state.n | default(0) + 100 }}"}}
      - {id: each, for_each: [1, 2], set: {n: "{{ state.n + item }}"}}
    """)
    for save in range(6):
        current_context().state.clear()
        output = await killed_and_resumed(run, Store(f"run{save}", save, after_saving))
        assert output["steps"] == {"once": {"n": 100}, "each": [{"n": 101}, {"n": 103}]}
        assert dict(current_context().state) == {"n": 103}


async def test_a_cycle_resumes_at_its_next_call(engine_for, model, mcp):
    run = engine_for("objectives: [Add]")
    for save in range(6):
        model.script(Say(tool_calls=[("add", {"a": 1, "b": 2}), ("whoami", {})]), "Done")
        before = len(mcp.calls())
        assert (await killed_and_resumed(run, Store(f"run{save}", save)))["result"] == "Done"
        assert mcp.calls()[before:] == ["add", "whoami"] and len(model.requests) == 2


async def test_a_resumed_run_keeps_its_window_unless_another_has_covered_it(engine_for):
    run = engine_for('steps: [{id: a, set: {w: "{{ [state.last_run, run.started] }}"}}]')
    first, stale = Store("first", 0), Store("stale", 0)
    for store in (first, stale):
        with pytest.raises(Killed):
            await run(store)
    started = first.results["(start)"]["started"]
    assert (await run(first))["result"]["w"][1] == started
    assert current_context().state.document()["last_run"] == started
    with pytest.raises(AgentError, match="Another run has since succeeded"):
        await run(stale)
    assert (await run(first))["result"]["w"][1] == started


async def test_a_failed_run_resumes_with_the_corrected_workflow(engine_for, mcp):
    workflow = "steps: [{id: a, tool: whoami}, {id: b, set: {name: '{{ steps.a.nmae }}'}}]"
    store, before = Store("run"), len(mcp.calls())
    with pytest.raises(AgentError, match="Step b"):
        await engine_for(workflow)(store)
    output = await engine_for(workflow.replace(".nmae", ""))(store)
    assert output["result"] == {"name": "first"} and mcp.calls()[before:] == ["whoami"]


def released(**progress):
    """A checkpoint as release 7583088 saved it."""
    times = {"started": "2026-01-02T00:00:00.000000Z", "last_run": "1970-01-01T00:00:00.000000Z"}
    empty = {"results": {}, "loop": None, "messages": [], "pending": []}
    return {"format": 1, **times, "last_status": None, **empty, **progress}


GREET = """
steps:
  - {id: names, tool: repeat, input: {text: a, times: 3}}
  - {id: each, for_each: steps.names, instruction: "Greet {{ item }}"}
"""
IN_A_LOOP = released(
    iterations=2,
    results={"names": ["a", "b", "c"]},
    loop={"step": "each", "items": ["a", "b", "c"], "done": 1, "results": ["one"]},
)


async def test_a_released_checkpoint_goes_on_in_its_loop(engine_for, model, mcp):
    run, before = engine_for(GREET), len(mcp.calls())
    for save in range(3):
        model.script("two", "three")
        store = Store(f"run{save}", save)
        store.checkpoint = IN_A_LOOP
        output = await killed_and_resumed(run, store)
        assert (output["result"], output["iterations"]) == (["one", "two", "three"], 4)
        assert len(model.requests) == 2
    assert mcp.calls()[before:] == []


async def test_a_released_checkpoint_goes_on_between_two_tool_calls(engine_for, model, mcp):
    run = engine_for("objectives: [Add]")
    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}}
        for name in ("repeat", "whoami")
    ]
    messages = [
        {"role": "user", "content": "Add"},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "repeat", "content": "aaa"},
    ]
    pending = [{"id": "whoami", "name": "whoami", "arguments": {}, "error": None}]
    for save in range(2):
        model.script("Done")
        store, before = Store(f"run{save}", save), len(mcp.calls())
        store.checkpoint = released(iterations=1, messages=messages, pending=pending)
        output = await killed_and_resumed(run, store)
        assert (output["result"], output["iterations"]) == ("Done", 2)
        assert mcp.calls()[before:] == ["whoami"] and len(model.requests) == 1


async def test_a_pods_released_journal_goes_on_and_keeps_later_steps(engine_for, model, tmp_path):
    def store():
        journal = Journal.read(path)
        return JournalSteps(journal, journal.run)

    path, run = tmp_path / "driver.json", engine_for(GREET)
    open_run = {"id": "0123456789abcdef", "input": {}, "crashes": 1, "checkpoint": IN_A_LOOP}
    path.write_text(json.dumps({"format": 1, "schedule": "", "fired_until": 0, "run": open_run}))
    model.script("two", "")  # An empty reply fails its item.
    with pytest.raises(AgentError, match=r"Step each\[2\]"):
        await run(store())
    model.script("three")
    assert (await run(store()))["result"] == ["one", "two", "three"]


async def test_a_sleep_whose_time_is_no_duration_names_its_step(engine_for):
    with pytest.raises(AgentError, match="Step a: 'soon' is not a duration"):
        await engine_for("""steps: [{id: a, sleep: "{{ 'soon' }}"}]""")(Store("run"))


async def test_a_foreign_checkpoint_is_refused(engine_for):
    store = Store("run")
    store.checkpoint = {"format": 2}
    with pytest.raises(AgentError, match="Start a new run"):
        await engine_for("steps: [{id: a, set: {a: 1}}]")(store)
