"""`ctx.state` while an edit is open. Each case runs in a thread, so that a deadlock fails it."""

import asyncio
import contextvars
import threading

import pytest

from par_worker import state as state_module
from par_worker._workflow.records import Records
from par_worker.state import State
from tests.supervisor.agents.scene import in_background


def finish(function, *arguments):
    return in_background(function, *arguments).result(60)


@pytest.fixture
def state(tmp_path):
    return State(tmp_path)


@pytest.mark.parametrize("in_task", [False, True])
def test_writes_inside_an_edit_join_it(state, tmp_path, in_task):
    def edit():
        with state.edit() as values:
            values.update(a=1, gone=1)
            state["b"] = [state["a"] + 1]
            state["b"].append("a read is a copy")
            del state["gone"]
            with State(tmp_path).edit() as inner:
                inner["c"] = 3
            Records(state, "run-1").note_status("running")
            assert values == dict(state) == {"a": 1, "b": [2], "c": 3}
            assert finish(dict, state) == {}

    async def edit_in_task():
        edit()

    finish(asyncio.run, edit_in_task()) if in_task else finish(edit)
    assert dict(state) == {"a": 1, "b": [2], "c": 3}
    assert state.document()["status"] == "running"


def test_a_generator_keeps_its_edit_when_another_thread_resumes_it(state):
    def stream():
        with state.edit():
            yield
            state["resumed"] = 1

    items, context = stream(), contextvars.copy_context()
    context.run(next, items)
    finish(context.run, list, items)
    assert dict(state) == {"resumed": 1}


def test_a_failed_edit_takes_back_the_writes_inside_it(state):
    def edit():
        with pytest.raises(KeyError), state.edit():
            state["a"] = 1
            del state["missing"]
        state["b"] = 2

    finish(edit)
    assert dict(state) == {"b": 2}


def test_another_task_is_refused_while_an_edit_awaits(state):
    async def hold(release):
        with state.edit() as values:
            values["held"] = 1
            await release.wait()

    async def both():
        holder = asyncio.create_task(hold(release := asyncio.Event()))
        await asyncio.sleep(0)
        assert "held" not in state
        with pytest.raises(RuntimeError, match="await"):
            state["other"] = 1
        release.set()
        await holder
        state["later"] = 1

    finish(asyncio.run, both())
    assert dict(state) == {"held": 1, "later": 1}


def test_a_thread_that_an_edit_awaits_is_refused_and_a_task_that_outlives_it_is_not(state):
    async def write():
        state["task"] = 1

    async def edit():
        with state.edit():
            with pytest.raises(RuntimeError, match="await"):
                await asyncio.to_thread(state.update, thread=1)
            later = asyncio.create_task(write())
        await later

    finish(asyncio.run, edit())
    assert dict(state) == {"task": 1}


def test_the_loop_gives_up_on_a_thread_whose_edit_waits_for_the_loop(state, monkeypatch):
    monkeypatch.setattr(state_module, "_LOOP_PATIENCE", 0.01, raising=False)
    editing = threading.Event()

    def sync_handler(loop):
        with state.edit() as values:
            editing.set()
            values["reply"] = asyncio.run_coroutine_threadsafe(asyncio.sleep(0, 1), loop).result()

    async def both():
        handler = in_background(sync_handler, asyncio.get_running_loop())
        editing.wait()
        with pytest.raises(RuntimeError, match=r"ctx\.sync"):
            state["other"] = 1
        await asyncio.wrap_future(handler)

    finish(asyncio.run, both())
    assert dict(state) == {"reply": 1}
