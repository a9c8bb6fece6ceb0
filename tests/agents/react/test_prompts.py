"""What each request costs: which tools it offers, how often, and what stays the same."""

import json
import shutil
from itertools import pairwise
from subprocess import CompletedProcess

from par_worker.processes import PythonProcess
from par_worker.testing import TestAgent
from tests.support.model_server import Fail
from tests.support.react import AGENTS, FIX, SHOP, act, finish

BUILT_IN = {
    *("list_files", "read_file", "read_output", "grep", "repo_map", "search_knowledge"),
    *("edit_file", "write_file", "run_command", "run_python", "delegate", "finish"),
}


def offered(request):
    return {tool["function"]["name"] for tool in request.body["tools"]}


async def test_tools_are_listed_once_natively_or_else_in_the_text(run, model):
    await run(Fail(400, "this model does not support tools"), finish())
    native, text = (json.dumps(request.body) for request in model.requests)
    assert native.count("Run a shell command") == text.count("Run a shell command") == 1
    assert "- run_command{command}: Run a shell" in model.requests[1].text


async def test_a_model_whose_server_drops_tools_silently_is_told_of_them(run, model):
    await run("I have no tools.", "Still none.", finish())
    assert model.requests[2].text.count("edit_file{path, old, new}") == 1


async def test_each_request_begins_with_the_whole_of_the_one_before(run, model):
    await run(act("list_files"), "Hm.", FIX, act("repo_map"), act("repo_map"), finish())
    for earlier, later in pairwise(model.requests):
        assert later.body["tools"] == earlier.body["tools"]
        assert later.messages[: len(earlier.messages)] == earlier.messages


async def test_the_map_is_small_unless_it_is_asked_for(run, model):
    source = "".join(f"def function_{n}(first, second):\n    pass\n" for n in range(20))
    files = {f"module_{n}.py": source for n in range(15)}
    result = await run(act("repo_map"), finish(), files=files)
    assert len(model.requests[0].messages[1]["content"]) < 1200
    assert result["steps"][0]["observation"].count("def function_") == 300

    await run(finish(), files=files, settings={"map_tokens": 4000})
    assert model.requests[0].text.count("def function_") == 300


async def test_a_file_that_fits_is_shown_whole(run):
    lines = [f"value_{n} = compute_the_value_of({n}, scale=2)" for n in range(115)]
    result = await run(act("read_file", path="a.py"), finish(), files={"a.py": "\n".join(lines)})
    shown = result["steps"][0]["observation"].splitlines()[1:]
    assert [line.partition("|")[2] for line in shown] == lines


async def test_python_execs_exports_are_not_tools(run, model, agents):
    await run(finish(), agents=agents)
    assert offered(model.requests[0]) == BUILT_IN


async def test_the_operator_chooses_the_tools(open_agent, model):
    model.script(FIX, finish())
    async with open_agent({"tools": "grep,read_file,raed"}) as agent:
        request = {"goal": "Look.", "files": SHOP}
        *items, result = [item async for item in agent.stream("run_stream", request)]
    assert offered(model.requests[0]) == {"grep", "read_file", "read_output", "finish"}
    assert result["diff"] == ""
    assert any("settings.tools names raed," in item["text"] for item in items)


async def test_without_python_exec_in_calls_it_is_offered_no_way_to_run_code(
    model, workspace, tmp_path
):
    manifest = shutil.copytree(AGENTS / "react", tmp_path / "react") / "agent.yaml"
    manifest.write_text(manifest.read_text().replace("calls: [python-exec]\n", ""))
    model.script(finish())
    async with TestAgent(manifest.parent, environment=model.env, workspace=workspace) as agent:
        await agent.call("run", {"goal": "Look."})
    assert offered(model.requests[0]) == BUILT_IN - {"run_command", "run_python"}


async def test_the_model_is_told_when_ruff_crashes(run, monkeypatch):
    async def crash(self, stdin=""):
        return CompletedProcess([], -11, "", "")

    monkeypatch.setattr(PythonProcess, "run", crash)
    result = await run(FIX, finish())
    assert "not checked: ruff ended with status -11" in result["steps"][0]["observation"]
