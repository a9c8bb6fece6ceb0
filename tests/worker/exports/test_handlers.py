"""How functions become exports, through `par_worker.testing`."""

import asyncio
import contextlib
import json
import subprocess
import sys
import threading

import pytest

from par_worker import CallError
from par_worker._exports.loading import LoadError
from par_worker.state import State
from par_worker.testing import TestAgent
from tests.support.supervisor import EXAMPLES, write_agent

HANDLERS = """
    from __future__ import annotations
    import asyncio, dataclasses, datetime, functools, sys, threading, time
    from collections.abc import Iterator
    from pydantic import BaseModel, Field
    from par_worker import Context, current_context

    class Review(BaseModel):
        text: str
        stars: int = Field(3, ge=1)

    @dataclasses.dataclass
    class Point:
        x: int

    def fields(schema: str, _hidden: int = 1, copy: int = Field(2, gt=0)):
        return [schema, _hidden, copy]
    def model(review: Review, ctx: Context) -> Review: return review
    def mapping(counts: dict[str, int]): return sum(counts.values())
    def dataclass(point: Point): return point.x
    def unannotated(request): return request
    def two_models(a: Review, b: Point): return [a.stars, b.x]
    def open_ended(a: int, **more): return more
    def odd_values(): return [float("nan"), {1}, datetime.date(2026, 1, 2), (1,)]
    def not_json(): return object()
    def exits(): sys.exit(3)
    def stops(): next(iter([]))
    def in_thread(ctx): return [threading.current_thread().name, current_context() is ctx]
    async def blocking_on_the_loop(ctx: Context): ctx.sync.call("other", "x")

    def passes_on(function):
        return functools.wraps(function)(lambda **given: function(**given))

    @passes_on
    async def decorated(n: int): return n + 1

    async def awaits_a_cancelled_task():
        task = asyncio.create_task(asyncio.Event().wait())
        task.cancel()
        await task

    def numbers(up_to: int) -> Iterator[int]: yield from range(up_to)

    def until_cancelled(ctx: Context):
        ctx.state["began"] = True
        while not ctx.cancelled:
            time.sleep(0.005)
        ctx.state["saw_it"] = True

    async def falls_silent():
        yield 1
        await asyncio.Event().wait()

    def settings(ctx: Context): return ctx.settings
"""
NAMES = (
    "fields model mapping dataclass unannotated two_models open_ended odd_values not_json exits "
    "stops in_thread blocking_on_the_loop decorated awaits_a_cancelled_task numbers "
    "until_cancelled falls_silent settings"
)


def write(folder, extra="", names=NAMES, main=HANDLERS):
    exports = [{"name": name, "handler": f"main:{name}"} for name in names.split()]
    return write_agent(
        folder, f"name: a\nversion: '1'\nexports: {json.dumps(exports)}\n{extra}", main
    )


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    extra = "settings: {a: {b: 1, c: 1}}\nmodes: {par: {a: {c: 2}}, standalone: {a: {c: 3}}}"
    with TestAgent(write(tmp_path_factory.mktemp("handlers"), extra)) as opened:
        yield opened.sync


@pytest.mark.parametrize(
    ("export", "given", "expected"),
    [
        ("fields", {"schema": "s", "_hidden": 5}, ["s", 5, 2]),
        ("model", {"text": "ok"}, {"text": "ok", "stars": 3}),
        ("mapping", {"a": 1, "b": 2}, 3),
        ("dataclass", {"x": 4}, 4),
        ("unannotated", [1, "two"], [1, "two"]),
        ("two_models", {"a": {"text": ""}, "b": {"x": 1}}, [3, 1]),
        ("open_ended", {"a": 1, "z": 2}, {"z": 2}),
        ("odd_values", None, [None, [1], "2026-01-02", [1]]),
        ("decorated", {"n": 1}, 2),
        ("settings", None, {"a": {"b": 1, "c": 2}}),
    ],
)
def test_input_becomes_arguments(agent, export, given, expected):
    assert agent.call(export, given) == expected


@pytest.mark.parametrize(
    ("export", "given", "status", "words"),
    [
        ("fields", {}, 422, "schema: Field required"),
        ("fields", {"schema": "s", "copy": 0}, 422, "copy: Input should be greater than 0"),
        ("fields", {"schema": "s", "scheme": 1}, 422, "scheme: Extra"),
        ("model", {"text": "", "stars": 0}, 422, "stars"),
        ("not_json", None, 500, "return a dict"),
        ("exits", None, 500, "SystemExit"),
        ("stops", None, 500, "StopIteration"),
        ("awaits_a_cancelled_task", None, 500, "CancelledError"),
        ("blocking_on_the_loop", None, 500, "Use await"),
        ("numbers", {"up_to": 1}, 400, "ctx.stream"),
    ],
)
def test_failures_explain_themselves(agent, export, given, status, words):
    with pytest.raises(CallError, match=words) as failure:
        agent.call(export, given)
    assert failure.value.status == status


def test_sync_handlers_and_generators_run_in_threads(agent):
    thread, has_context = agent.call("in_thread")
    assert thread.startswith("handler") and has_context
    assert list(agent.stream("numbers", {"up_to": 3})) == [0, 1, 2]


async def test_the_timeout_ends_a_call_and_a_silent_stream(tmp_path):
    async with TestAgent(write(tmp_path, "timeout: 200ms")) as agent:
        async with asyncio.timeout(60):
            while "began" not in State(agent.workspace):  # A call can time out before it begins.
                with pytest.raises(CallError, match="504"):
                    await agent.call("until_cancelled")
            while "saw_it" not in State(agent.workspace):
                await asyncio.sleep(0.01)
        items = agent.stream("falls_silent")
        assert await anext(items) == 1
        with pytest.raises(CallError, match="504"):
            await anext(items)


@pytest.mark.parametrize(
    ("main", "words"),
    [
        ("def other(): ...", "main has no 'go'"),
        ("def go(a, /): ...", "positional-only"),
        ("def go(a: 'Missing'): ...", "Missing"),
        ("import socket\ndef go(a: socket.socket): ...", "socket"),
    ],
)
def test_a_function_that_cannot_be_an_export_is_named(tmp_path, main, words):
    threads = threading.active_count()
    with pytest.raises(LoadError, match=words), TestAgent(write(tmp_path, names="go", main=main)):
        pass
    assert threading.active_count() <= threads


def test_a_wsgi_app_is_refused_with_the_fix(tmp_path):
    main = "def app(environ, start_response): ..."
    folder = write_agent(tmp_path, "{name: old, version: '1', app: 'main:app'}", main)
    with pytest.raises(LoadError, match="a2wsgi"), TestAgent(folder):
        pass


def test_agents_under_test_can_call_each_other():
    with (
        TestAgent(EXAMPLES / "word-count") as counter,
        TestAgent(EXAMPLES / "report", agents={"word-count": counter}) as report,
    ):
        assert report.sync.call("describe", {"text": "a b a"})["commonest"] == "a"


COUNT = """
import pathlib, sys
from par_worker.state import State
print(flush=True)
sys.stdin.read()
for _ in range(50):
    with State(pathlib.Path(sys.argv[1])).edit() as values:
        values["n"] = values.get("n", 0) + 1
"""


def test_state_is_locked_across_processes_and_a_failed_edit_changes_nothing(tmp_path):
    # Not forks of this process: one of its threads may hold a lock.
    command = [sys.executable, "-c", COUNT, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
        for process in processes:
            process.stdout.readline()
        for process in processes:  # They now count at the same time.
            process.stdin.close()
    with pytest.raises(TypeError):
        State(tmp_path)["bad"] = object()
    assert dict(State(tmp_path)) == {"n": 150}


def test_an_agent_opened_with_a_plain_with_can_be_awaited_on_another_loop(tmp_path):
    with TestAgent(write(tmp_path, names="now", main="async def now(): return 1")) as agent:
        assert asyncio.run(agent.call("now")) == 1


def test_a_sync_generator_may_assign_state_inside_its_own_edit_after_a_yield(tmp_path):
    main = """
        def count(ctx):
            with ctx.state.edit() as values:
                values["begun"] = True
                for number in range(3):
                    yield number
                    ctx.state["last"] = number
            yield dict(ctx.state)
    """
    with TestAgent(write(tmp_path, names="count", main=main)) as agent:
        assert list(agent.sync.stream("count")) == [0, 1, 2, {"begun": True, "last": 2}]
