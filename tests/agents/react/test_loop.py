"""Observations, memory, loops and the budget."""

import json
import re
import shutil

import pytest

from par_worker import CallError
from par_worker.testing import TestAgent
from tests.support.model_server import Fail, Say
from tests.support.react import AGENTS, FIX, SHOP, act, finish

READ = act("read_file", path="README.md")
LIST = act("list_files")
PAGES = {f"page{n}.txt": f"page {n} " + "word " * 380 for n in range(30)}
SMALL_WINDOW = {"REACT_CONTEXT_WINDOW": "6000"}


def latest(request):
    return request.messages[-1]["content"]


def reader_of_pages(count, summary="SUMMARY OF PAGES", native=False):
    pages = iter(list(PAGES)[:count])

    def reply(request):
        if request.text.startswith("Summarise"):
            return summary
        if (page := next(pages, None)) is None:
            return finish()
        if native:
            return Say(tool_calls=[("read_file", {"path": page})])
        return act("read_file", path=page)

    return reply


async def test_long_output_keeps_its_ends_and_the_rest_can_be_asked_for(run):
    text = "".join(f"line {n}\n" for n in range(1, 2001))
    whole = "a.txt, lines 1-2000 of 2000\n" + "\n".join(f"{n}|line {n}" for n in range(1, 2001))
    result = await run(
        act("read_file", path="a.txt"),
        act("read_output", id=1, start=1000),
        act("read_output", id=1, start=16900),
        act("read_file", path="a.txt", start=400, end=700),
        finish(),
        files={"a.txt": text},
    )
    short, first, second, chosen, _ = (step["observation"] for step in result["steps"])
    assert (short[:1000], short[-1000:]) == (whole[:1000], whole[-1000:])
    assert short[1000:-1000].strip() == (
        f'[{len(whole) - 2000} characters hidden; see them with read_output {{"id": 1, '
        '"start": 1000}]'
    )
    part, _, marker = first.rpartition("\n")
    assert marker.endswith('"start": 16900]')
    assert part + second == whole[1000:]
    assert "550|line 550" in chosen


@pytest.mark.parametrize("native", [False, True])
async def test_old_turns_are_summarised_and_the_opening_stays_fixed(run, model, native):
    reader = reader_of_pages(12, native=native)
    result = await run(default=reader, files=PAGES, environment=SMALL_WINDOW)
    assert result["status"] == "completed"

    summaries = [each for each in model.requests if each.text.startswith("Summarise")]
    steps = [each for each in model.requests if each not in summaries]
    assert "page 0 word" in summaries[0].text
    assert "SUMMARY OF PAGES" in summaries[1].text
    assert model.requests.index(summaries[0]) > 3
    assert all(each.messages[:2] == steps[0].messages[:2] for each in steps)
    assert all(len(each.text) / 3.5 < 6000 * 0.8 for each in model.requests)
    last = steps[-1]
    assert "SUMMARY OF PAGES" in last.text
    assert "page 11 word" in last.text
    assert "page 0 word" not in last.text
    calls = [call["id"] for message in last.messages for call in message.get("tool_calls", ())]
    assert calls == [m["tool_call_id"] for m in last.messages if m["role"] == "tool"]


async def test_an_empty_summary_leaves_an_outline_of_the_steps(run, model):
    await run(default=reader_of_pages(7, summary=""), files=PAGES, environment=SMALL_WINDOW)
    assert "page0.txt" in model.requests[-1].messages[2]["content"]


async def test_the_servers_own_count_decides_when_memory_is_full(run, model):
    await run(READ, Say(json.dumps(LIST), usage=(26_500, 10)), "SUMMARY", finish())
    assert model.requests[2].text.startswith("Summarise")


async def test_a_window_smaller_than_configured_is_adapted_to(run):
    reader = reader_of_pages(12)

    def small_server(request):
        too_long = len(request.text) > 14_000
        return Fail(400, "maximum context length exceeded") if too_long else reader(request)

    assert (await run(default=small_server, files=PAGES))["status"] == "completed"


async def test_one_huge_turn_is_shortened_and_a_huge_goal_is_refused(run, model):
    write = act("write_file", path="big.txt", content="word " * 9000)
    result = await run(write, finish(), environment=SMALL_WINDOW)
    assert len(result["artifacts"][0]["code"]) == 45_000
    assert len(model.requests[1].text) / 3.5 < 6000 * 0.8

    with pytest.raises(CallError, match="Shorten the goal"):
        await run(goal="word " * 9000, environment=SMALL_WINDOW)


async def test_a_repeat_gets_a_hint_then_a_reflection_then_an_honest_stop(run, model):
    report = finish("Stuck.", verified=["Prices are in cents."], unknown=["The cause."])
    result = await run(READ, READ, READ, "New plan: read it again.", READ, report)
    assert "repeating yourself: read_file(README.md)" in latest(model.requests[2])
    assert "Stop and reflect" in latest(model.requests[3])
    assert "New plan: read it again." in model.requests[4].text
    assert result["steps"][3]["action"] == "reflect"
    assert (result["status"], result["reason"]) == ("gave_up", "loop")
    assert (result["verified"], result["unknown"]) == (["Prices are in cents."], ["The cause."])


async def test_a_cycle_is_named_and_a_new_plan_recovers(run, model):
    result = await run(READ, LIST, READ, LIST, "Plan: fix the divisor.", FIX, finish())
    assert "read_file(README.md), then list_files(), and now" in latest(model.requests[3])
    assert result["status"] == "completed"


async def test_edits_that_undo_each_other_are_a_loop(run, model):
    there = act("edit_file", path="README.md", old="Shop", new="Store")
    back = act("edit_file", path="README.md", old="Store", new="Shop")
    await run(there, back, there, finish())
    assert "going in a circle" in latest(model.requests[3])


async def test_a_repeat_outside_the_window_or_after_a_change_is_no_loop(run, model):
    others = [act("read_file", path=path) for path in list(SHOP)[1:]]
    await run(READ, *others, READ, FIX, READ, finish())
    assert not re.search("repeating|circle", model.requests[-1].text)


async def test_every_turn_shows_the_steps_left_and_the_last_prompt_runs_nothing(run, model):
    result = await run(READ, LIST, "no action", FIX, max_turns=3)
    left = [re.search(r"Steps left: (\d+)", latest(each))[1] for each in model.requests[:3]]
    assert left == ["3", "2", "1"]
    assert "Do not guess. Report what you verified and what is still unknown" in latest(
        model.requests[3]
    )
    assert (result["status"], result["diff"], len(model.requests)) == ("budget_exhausted", "", 4)
    assert result["unknown"] == ["Whether the goal was reached."]


@pytest.mark.parametrize(
    "last",
    [
        finish("Half done.", status="completed", verified="It reads.", unknown=["The fix."]),
        {"answer": "Half done.", "verified": ["It reads."], "unknown": ["The fix."]},
    ],
)
async def test_the_last_reply_reports_but_cannot_claim_success(run, last):
    result = await run(READ, last, max_turns=1)
    assert (result["status"], result["answer"]) == (
        "budget_exhausted",
        "No steps are left. Half done.",
    )
    assert (result["verified"], result["unknown"]) == (["It reads."], ["The fix."])


async def test_giving_up_is_a_result(run):
    result = await run(finish("There is no such feature.", status="gave_up"))
    assert (result["status"], result["reason"]) == ("gave_up", "finished")


@pytest.mark.parametrize(
    ("limit", "replies", "reason"),
    [
        ("budget: {tokens_per_run: 9000}", [Say(json.dumps(FIX), usage=(8900, 50))], "tokens"),
        pytest.param(
            "timeout: 12s", [FIX, Say("late", delay=60), finish()], "time", marks=pytest.mark.heavy
        ),
    ],
)
async def test_running_out_of_tokens_or_time_keeps_the_work(
    run, tmp_path, model, workspace, limit, replies, reason
):
    await run(finish())  # so that the limit is not spent on imports
    folder = shutil.copytree(AGENTS / "react", tmp_path / "react")
    manifest = folder / "agent.yaml"
    manifest.write_text(manifest.read_text().replace("timeout: 1h", limit))
    model.script(*replies)
    async with TestAgent(folder, environment=model.env, workspace=workspace) as agent:
        result = await agent.call("run", {"goal": "Fix it.", "files": SHOP})
    assert (result["status"], result["reason"]) == ("budget_exhausted", reason)
    assert "// 100" in result["diff"]
