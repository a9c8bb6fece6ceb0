"""Steps that need neither a model nor a tool."""

import asyncio
import json
import subprocess
import sys
import threading

import pytest

from par_worker import CallError
from par_worker._workflow import engine
from par_worker._workflow.records import LARGEST_HISTORY, append_history
from par_worker.testing import TestAgent
from tests.support.supervisor import EXAMPLES, write_agent

HELPER = """
import asyncio
from par_worker import AgentError

attempts = []

def flaky(succeed_at: int) -> int:
    attempts.append(1)
    if len(attempts) < succeed_at:
        raise AgentError("not_yet", f"attempt {len(attempts)} failed")
    return len(attempts)

def letters(word: str):
    yield from word

async def sleep(seconds: float) -> None:
    await asyncio.sleep(seconds)

both_here = asyncio.Barrier(2)

async def meet() -> None:
    await both_here.wait()
"""


@pytest.fixture
async def helper(tmp_path):
    exports = [{"name": n, "handler": f"main:{n}"} for n in ("flaky", "letters", "sleep", "meet")]
    manifest = json.dumps({"name": "helper", "version": "1", "exports": exports})
    async with TestAgent(write_agent(tmp_path / "helper", manifest, HELPER)) as agent:
        yield {"helper": agent}


async def failure(agent, input=None):
    with pytest.raises(CallError) as caught:
        await agent.call("run", input)
    return caught.value


async def test_conditions_loops_files_and_state(agent_for, state_of, history_of):
    workflow = """
    steps:
      - {id: never, when: input.absent, write: never.txt, input: x}
      - {id: none, for_each: steps.never, write: never.txt, input: x}
      - {id: guarded, when: input.absent, for_each: input.absent, write: never.txt, input: x}
      - id: big
        for_each: input.numbers
        when: item > 1
        write: "cache/{{ item }}.json"
        input: {n: "{{ item }}"}
      - {id: back, for_each: "{{ steps.big }}", read: "{{ item }}"}
      - {id: add, for_each: [1, "{{ 2 }}"], set: {sum: "{{ state.sum | default(0) + item }}"}}
      - {id: last, when: "{{ false }}", set: {sum: 0}}
    """
    async with agent_for(workflow) as agent:
        output = await agent.call("run", {"numbers": [1, 2, 3]})
        assert output["steps"] == {
            "never": None,
            "none": [],
            "guarded": None,
            "big": ["cache/2.json", "cache/3.json"],
            "back": ['{\n  "n": 2\n}\n', '{\n  "n": 3\n}\n'],
            "add": [{"sum": 1}, {"sum": 3}],
            "last": None,
        }
        assert (output["result"], output["iterations"]) == (output["steps"]["add"], 6)
        visible = {path.name for path in agent.workspace.glob("[!.]*")}
        assert visible == {"state.json", "history.log", "cache", "reports"}
        state = state_of(agent.workspace)
        assert (state["values"], state["status"]) == ({"sum": 3}, "succeeded")
        assert "receipts" not in state
        kinds = [entry["type"] for entry in history_of(agent.workspace)]
        assert kinds[:2] == ["run_started", "step_skipped"] and kinds[-1] == "run_succeeded"


async def test_last_run_is_the_start_of_the_last_success(agent_for, state_of):
    workflow = """
    steps:
      - {id: window, set: {window: "{{ [state.last_run, run.started, state.status] }}"}}
      - {id: fail, when: input.fail, read: missing.txt}
    """
    async with agent_for(workflow) as agent:
        since, first, status = (await agent.call("run"))["result"]["window"]
        assert (since, status) == ("1970-01-01T00:00:00.000000Z", None)
        await failure(agent, {"fail": True})
        state = state_of(agent.workspace)
        assert (state["last_run"], state["status"]) == (first, "failed")
        assert state["error"].startswith("Step fail: the workspace has no file 'missing.txt'.")
        since, third, status = (await agent.call("run"))["result"]["window"]
        assert (since, status) == (first, "failed") and third > first


async def test_runs_that_use_state_take_turns_across_workers(folder_for, tmp_path):
    folder = folder_for("""
    steps:
      - {id: before, write: cache/n, input: "{{ state.n | default(0) }}"}
      - {id: n, read: cache/n}
      - id: add
        set: {n: "{{ steps.n | int + 1 }}", window: "{{ [state.last_run, run.started] }}"}
    """)
    shared = tmp_path / "shared"
    async with TestAgent(folder, workspace=shared) as a, TestAgent(folder, workspace=shared) as b:
        outputs = await asyncio.gather(*(agent.call("run") for agent in [a, b] * 4))
    results = sorted((output["result"] for output in outputs), key=lambda result: result["n"])
    assert [result["n"] for result in results] == list(range(1, 9))
    windows = [result["window"] for result in results]
    assert [since for since, _ in windows[1:]] == [until for _, until in windows[:-1]]


async def test_other_runs_go_side_by_side(agent_for, helper):
    workflow = "{constraints: {timeout: 30s}, steps: [{id: a, agent: helper.meet}]}"
    async with agent_for(workflow, "calls: [helper]", agents=helper) as agent:
        outputs = await asyncio.gather(agent.call("run"), agent.call("run"))
    assert [output["iterations"] for output in outputs] == [1, 1]


async def test_agent_steps(agent_for, helper):
    workflow = """
    steps:
      - {id: words, agent: word-count, export: count, input: {text: "{{ input.text }}"}}
      - {id: streamed, agent: helper/letters, input: {word: ab}}
    """
    async with (
        TestAgent(EXAMPLES / "word-count") as counter,
        agent_for(workflow, 'calls: "*"', agents=helper | {"word-count": counter}) as agent,
    ):
        steps = (await agent.call("run", {"text": "a b a"}))["steps"]
        assert steps["words"] == await counter.call("count", {"text": "a b a"})
        assert steps["streamed"] == ["a", "b"]


async def test_retries_are_bounded(agent_for, helper, history_of):
    workflow = "steps: [{id: a, agent: helper.flaky, input: {succeed_at: 5}, retries: 2}]"
    async with agent_for(workflow, "calls: [helper]", agents=helper) as agent:
        error = await failure(agent)
        assert error.message == "Step a: The call to helper failed: attempt 3 failed"
        assert (error.status, error.details["step"]) == (502, "a")
        assert (await agent.call("run"))["result"] == 5
        assert [e["type"] for e in history_of(agent.workspace)].count("step_retrying") == 3


@pytest.mark.parametrize("extra", ["", "timeout: 1h"])
async def test_timeout(agent_for, helper, state_of, extra):
    workflow = """
    constraints: {timeout: 300ms}
    steps: [{id: a, agent: helper.sleep, input: {seconds: 600}}]
    """
    async with agent_for(workflow, f"calls: [helper]\n{extra}", agents=helper) as agent:
        async with asyncio.timeout(60):
            # A run that times out before it begins records nothing.
            while not (agent.workspace / "history.log").exists():
                error = await failure(agent)
                assert (error.code, error.status) == ("timeout", 504)
        assert state_of(agent.workspace)["status"] == "failed"


async def test_a_run_that_is_stopped_as_it_begins_is_not_left_running(
    agent_for, state_of, monkeypatch
):
    begun, stopped, noted = (threading.Event() for _ in range(3))
    record = engine._record

    def slow_to_begin(run, status, *more, **options):
        if status != "running":
            return record(run, status, *more, **options)
        begun.set()
        stopped.wait(60)
        record(run, status, *more, **options)
        return noted.set()

    monkeypatch.setattr(engine, "_record", slow_to_begin)
    async with agent_for("steps: [{id: a, set: {v: 1}}]") as agent:
        call = asyncio.create_task(agent.call("run"))
        assert await asyncio.to_thread(begun.wait, 60)
        call.cancel()
        await asyncio.wait([call])
        stopped.set()
        assert await asyncio.to_thread(noted.wait, 60)
        assert state_of(agent.workspace)["status"] == "stopped"


async def test_a_loop_past_max_iterations_is_not_begun(agent_for):
    workflow = """
    constraints: {max_iterations: 3}
    steps: [{id: a, for_each: input.names, write: "reports/{{ item }}", input: x}]
    """
    async with agent_for(workflow) as agent:
        error = await failure(agent, {"names": list("abcd")})
        assert error.code == "max_iterations" and "Raise `constraints" in error.message
        assert not list(agent.workspace.glob("reports/*"))
        assert "needs a list" in (await failure(agent, {"names": "abc"})).message
        assert (await agent.call("run", {"names": list("abc")}))["iterations"] == 3


async def test_files_stay_in_the_workspace(agent_for, tmp_path):
    workflow = """
    steps:
      - {id: r, when: input.read, read: "{{ input.read }}"}
      - {id: w, when: input.write, write: "{{ input.write }}", input: changed}
    """
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "private").write_text("kept")
    async with agent_for(workflow, workspace=tmp_path / "workspace") as agent:
        (agent.workspace / "folder-link").symlink_to(outside)
        (agent.workspace / "file-link").symlink_to(outside / "private")
        escapes = ["../outside/private", "a/../../outside/private", "..\\outside\\private"]
        others = [str(outside / "private"), "folder-link/private", "file-link", "a\0", ["a"]]
        for path in [*escapes, *others, ".workflow/run.lock", "reports"]:
            for action in ("read", "write"):
                assert (await failure(agent, {action: path})).code == "bad_path"
        for path in ("state.json", "./history.log", "reports/../state.json", "folder-link/new"):
            assert (await failure(agent, {"write": path})).code == "bad_path"
        (agent.workspace / "big").write_bytes(b"x" * (4 * 2**20 + 1))
        assert "over the limit of 4 MB" in (await failure(agent, {"read": "big"})).message
        (agent.workspace / "picture").write_bytes(b"\x89PNG")
        assert "not UTF-8" in (await failure(agent, {"read": "picture"})).message
        assert (await agent.call("run", {"write": "a/../b/c d.md"}))["result"] == "b/c d.md"
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("private", "kept")]


async def test_a_changed_file_is_used_from_the_next_run(folder_for, history_of, caplog):
    folder = folder_for("steps: [{id: a, set: {v: 1}}]")
    file = folder / "workflow.yaml"
    async with TestAgent(folder) as agent:
        assert (await agent.call("run"))["result"] == {"v": 1}
        file.write_text("steps: [{id: a, set: {v: 2}}]")
        assert (await agent.call("run"))["result"] == {"v": 2}
        file.write_text("steps: [{id: a, sett: {v: 3}}]")
        assert (await agent.call("run"))["result"] == {"v": 2}
        refused = [e for e in history_of(agent.workspace) if e["type"] == "change_refused"]
        assert "Did you mean `set`?" in refused[0]["error"] and "last good" in caplog.text
        file.unlink()
        assert (await agent.call("run"))["result"] == {"v": 2}
        file.write_text("steps: [{id: a, set: {v: 4}}]")
        assert (await agent.call("run"))["result"] == {"v": 4}


def test_history_is_bounded_and_keeps_the_newest(tmp_path, history_of):
    for number in range(350):
        append_history(tmp_path, {"number": number, "error": "x" * 10_000})
    files = sorted(tmp_path.glob("history*"))
    assert [file.name for file in files] == ["history.log", "history.log.1"]
    assert all(file.stat().st_size <= LARGEST_HISTORY for file in files)
    assert history_of(tmp_path)[-1]["number"] == 349


@pytest.mark.heavy
def test_other_agents_do_not_load_the_engine():
    code = f"""
import sys
import par_worker._process.main
from par_worker.testing import TestAgent
with TestAgent({str(EXAMPLES / "hello")!r}):
    print([name for name in sys.modules if "jinja2" in name or "workflow" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
