"""The tools, with the real python-exec and a real MCP server."""

import asyncio
import json
from contextlib import aclosing

import pytest

from tests.support.mcp_server import McpServer
from tests.support.model_server import Say
from tests.support.react import FIX, PYTEST, SHOP, act, finish, git_apply, write_files

TEST = act("run_python", code=PYTEST)


def said(result):
    return [step["observation"] for step in result["steps"]]


async def test_finds_a_bug_fixes_it_and_runs_the_tests(open_agent, agents, model, tmp_path):
    model.script(
        TEST,
        act("search_knowledge", query="where is the discount applied"),
        act("grep", pattern=r"apply_\w+\("),
        act("read_file", path="shop/pricing.py"),
        FIX,
        TEST,
        finish("It divided by 10, not 100."),
    )
    async with open_agent(agents=agents) as agent:
        request = {"goal": "Discounts are too large.", "files": SHOP}
        *items, result = [item async for item in agent.stream("run_stream", request)]
        lines = (agent.workspace / result["trajectory"]).read_text().splitlines()

    assert "assert 500 == 950" in said(result)[0]
    assert "shop/pricing.py:1-3 apply_discount" in said(result)[1]
    assert "shop/cart.py:11:" in said(result)[2]
    assert (result["type"], result["status"], result["unknown"]) == ("result", "completed", [])
    assert result["verified"] == ["The last test run, on the final files, printed: 1 passed"]
    assert result["usage"]["input_tokens"] == sum(len(r.text) // 4 for r in model.requests)
    assert [item["action"] for item in items if item["type"] == "step"] == [
        step["action"] for step in result["steps"]
    ]
    assert items[4]["text"].startswith("[5/30] I will edit_file. → edit_file(shop/pricing.py)")

    git_apply(write_files(tmp_path, SHOP), result["diff"])
    assert (tmp_path / "shop/pricing.py").read_text() == result["artifacts"][0]["code"]

    records = [json.loads(line) for line in lines]
    kinds = [record["type"] for record in records]
    assert (kinds[:2], kinds[-1], kinds.count("reply")) == (["run", "prompt"], "result", 7)
    assert records[-1]["diff"] == result["diff"]


@pytest.mark.heavy
async def test_a_claim_that_the_tests_pass_is_set_beside_what_happened(run, agents):
    result = await run(TEST, finish("All tests pass."), agents=agents)
    assert (result["verified"], result["unknown"]) == (
        [],
        ["The last test run did not pass: 1 failed"],
    )
    result = await run(FIX, finish("All tests pass."))
    assert result["unknown"] == ["No test run was seen after the last change."]


async def test_tests_that_lack_a_dependency_are_reported_as_not_run(run, agents):
    files = {**SHOP, "tests/test_cart.py": "import absent_library\n"}
    result = await run(TEST, finish(), files=files, agents=agents)
    assert "NOT RUN: whatever needs absent_library" in said(result)[0]
    assert "not run: the sandbox lacks absent_library" in result["unknown"][0]


async def test_without_the_interpreter_code_is_reported_as_not_run(run):
    result = await run(TEST, finish())
    assert "NOT RUN" in said(result)[0]
    assert "were not run" in result["unknown"][0]


async def test_each_run_has_a_fresh_session_with_the_current_files(run, agents):
    files = {"src/pkg/__init__.py": "VALUE = 7\n", "data.bin": {"base64": "AP8="}}
    result = await run(
        act(
            "run_python",
            code="x = 1; open('left.txt', 'w').close(); open('data.bin', 'rb').read()[1]",
        ),
        act("run_python", code="import os, pkg; print(pkg.VALUE, os.path.exists('left.txt')); x"),
        act("read_file", path="data.bin"),
        finish(),
        files=files,
        agents=agents,
    )
    assert said(result)[0] == "Result: 255"
    assert said(result)[1].startswith("7 False")
    assert "NameError" in said(result)[1]
    assert "binary file of 2 bytes" in said(result)[2]
    assert result["artifacts"] == []


async def test_the_same_call_with_changing_results_is_no_loop(run, agents, model):
    draw = act("run_python", code="import os; os.urandom(8).hex()")
    result = await run(draw, draw, draw, draw, finish(), agents=agents)
    assert result["status"] == "completed"
    assert "repeating" not in model.requests[-1].text


async def test_a_caller_who_leaves_stops_the_run(open_agent, agents, model):
    model.script(act("list_files"), act("run_python", code="import time; time.sleep(600)"))
    async with open_agent(agents=agents) as agent:
        async with aclosing(agent.stream("run_stream", {"goal": "Wait."})) as items:
            assert (await anext(items))["action"] == "list_files"
            while len(model.requests) < 2:
                await asyncio.sleep(0.02)
        newest = max((agent.workspace / "trajectories").iterdir())
    assert json.loads(newest.read_text().splitlines()[-1])["error"] == "CancelledError"


async def test_file_tools_never_reach_the_disk(run, tmp_path):
    (tmp_path / "outside.txt").write_text("private")
    outside = str(tmp_path / "outside.txt")
    result = await run(
        act("read_file", path=outside),
        act("read_file", path="shop/../../outside.txt"),
        act("list_files", path=str(tmp_path)),
        act("grep", pattern="private", path=".."),
        act("write_file", path=outside, content="changed"),
        finish(),
    )
    assert all("leaves the folder" in text for text in said(result)[:5])
    assert (tmp_path / "outside.txt").read_text() == "private"


async def test_a_bad_or_endless_pattern_costs_one_step(run):
    result = await run(
        act("grep", pattern="total("),
        act("grep", pattern="(a+)+$"),
        act("repo_map", path="shop"),
        finish(),
        files={**SHOP, "a.txt": "a" * 80 + "!"},
    )
    assert said(result)[0].endswith(r"use total\(")
    assert "took too long" in said(result)[1]
    assert "class Cart" in said(result)[2]


@pytest.mark.heavy
async def test_mcp_tools_join_the_list_and_a_reviewer_gets_the_read_only_ones(run, model, tmp_path):
    with McpServer(tmp_path, page_size=4) as server:
        environment = {"MCP_SERVERS": server.url}
        add = Say(tool_calls=[("add", {"a": 2, "b": 3})])
        result = await run(add, act("fail"), act("whoami"), finish(), environment=environment)
        assert "Take a while." in json.dumps(model.requests[0].body["tools"])
        assert said(result)[0] == "5"
        assert "the mailbox is locked" in said(result)[1]
        assert said(result)[2] == "first"

        result = await run(
            add, act("whoami"), finish(), environment=environment, persona="reviewer"
        )
        assert [step["ok"] for step in result["steps"]] == [True, False, True]
        assert server.calls() == ["add", "fail", "whoami", "add"]

    assert (await run(finish(), environment=environment))["status"] == "completed"
    assert "Some tools are missing" in model.requests[0].text


async def test_the_trajectory_has_whole_outputs_and_only_the_newest_are_kept(run, workspace):
    files = {"a.txt": "a" * 9000 + "MIDDLE" + "a" * 9000}
    for _ in range(3):
        result = await run(
            act("read_file", path="a.txt"), finish(), files=files, settings={"keep_trajectories": 2}
        )
    assert "MIDDLE" not in json.dumps(result)
    assert "MIDDLE" in (workspace / result["trajectory"]).read_text()
    assert len(list((workspace / "trajectories").iterdir())) == 2


async def test_a_test_summary_is_told_from_other_output(run, agents):
    noise = act("run_python", code="print(*range(100, 900)); print('3 files copied in 0.2s')")
    result = await run(FIX, noise, finish(), agents=agents)
    assert result["unknown"] == ["No test run was seen after the last change."]

    files = {"test_a.py": "import unittest\nclass A(unittest.TestCase):\n    def test(self): ...\n"}
    unittest = act(
        "run_python", code="import unittest; unittest.main('test_a', argv=['-'], exit=False)"
    )
    result = await run(unittest, finish(), files=files, agents=agents)
    assert result["verified"][0].endswith("printed: Ran 1 test, OK")
