"""Durable exports in a `TestAgent`, which answers, skips time and crashes."""

import pytest

from par_worker import CallError
from par_worker.testing import TestAgent
from tests.support.supervisor import write_agent

MANIFEST = """
name: shop
version: 1.0.0
exports:
  - {name: refund, handler: "main:refund", durable: true}
  - {name: total, handler: "main:total", durable: true}
  - {name: audit, handler: "main:audit", durable: true}
  - {name: both, handler: "main:both", durable: true}
"""
MAIN = """
import asyncio
from par_worker import Context

def did(ctx, what):
    with open(ctx.workspace / "did", "a") as file:
        print(what, ctx.run.idempotency_key, file=file)
    if (ctx.workspace / f"no-{what}").exists():
        raise ValueError(f"{what} is down")
    return 40

async def refund(ctx: Context) -> str:
    amount = await ctx.run.step("look-up", did, ctx, "look-up")
    try:
        if not await ctx.run.ask("approve", f"Refund {amount}?", schema=bool, timeout=86400):
            return "refused"
    except TimeoutError:
        return "nobody answered"
    await ctx.run.sleep("cool-off", 3600)
    await ctx.run.step("pay", did, ctx, "pay")
    return "paid"

def total(ctx: Context) -> int:
    return sum(ctx.sync.run.step("part", did, ctx, "part") for _ in range(2))

async def audit(ctx: Context) -> None:
    await ctx.run.step("pay", did, ctx, "pay")
    assert (ctx.workspace / "balanced").exists()

async def both(ctx: Context) -> list[int]:
    one_at_a_time = asyncio.Semaphore(1)

    async def take(what):
        async with one_at_a_time:
            return await ctx.run.step(what, did, ctx, what)

    results = await asyncio.gather(take("pay"), take("ship"), return_exceptions=True)
    if isinstance(results[0], Exception):
        raise results[0]
    return results
"""


@pytest.fixture
def agent(tmp_path):
    return TestAgent(write_agent(tmp_path / "shop", MANIFEST, MAIN), workspace=tmp_path / "work")


def did(tmp_path):
    return [line.split() for line in (tmp_path / "work/did").read_text().splitlines()]


async def test_it_answers_and_skips_time(agent, tmp_path):
    async with agent:
        run = await agent.start("refund")
        assert (run.state, run.waiting_for["question"]) == ("waiting", "Refund 40?")
        with pytest.raises(ValueError, match="boolean"):
            await run.answer("yes")
        await run.answer(True)
        await run.skip(3599)
        assert run.waiting_for == {"kind": "sleep", "name": "cool-off"}
        await run.skip(1)
        assert (run.output, run.steps) == ("paid", ["look-up", "approve", "cool-off", "pay"])
        unanswered = await agent.start("refund")
        await unanswered.skip(86400)
        assert unanswered.output == "nobody answered"
    assert [what for what, _ in did(tmp_path)] == ["look-up", "pay", "look-up"]


async def test_the_step_at_a_crash_runs_again_with_the_same_key(agent, tmp_path):
    async with agent:
        run = await agent.start("refund", crash_at="pay")
        await run.answer(True)
        await run.skip(3600)
        assert run.output == "paid"
        with pytest.raises(ValueError, match="no step named 'prat'"):
            await agent.start("total", crash_at="prat")
    looked_up, paid, paid_again = did(tmp_path)[:3]
    assert paid == paid_again and paid[0] == "pay" and paid[1] != looked_up[1]


def test_a_failed_run_resumes_at_its_failed_step(agent, tmp_path):
    with agent:
        (tmp_path / "work/no-pay").touch()
        run = agent.sync.start("refund")
        run.sync.answer(True)
        run.sync.skip(3600)
        with pytest.raises(CallError, match="pay is down"):
            _ = run.output
        (tmp_path / "work/no-pay").unlink()
        run.sync.resume()
        assert run.output == "paid"
    assert [what for what, _ in did(tmp_path)] == ["look-up", "pay", "pay"]


@pytest.mark.parametrize(
    ("export", "expected"), [("audit", ["pay", "pay"]), ("both", ["pay", "ship", "pay"])]
)
async def test_a_resume_takes_only_the_failed_step_again(agent, tmp_path, export, expected):
    async with agent:
        (tmp_path / "work/no-pay").touch()
        run = await agent.start(export)
        (tmp_path / "work/no-pay").unlink()
        await run.resume()
        if export == "audit":  # It has failed again, in no step.
            (tmp_path / "work/balanced").touch()
            await run.resume()
        assert run.state == "succeeded", run.error
    assert [what for what, _ in did(tmp_path)] == expected


async def test_a_workflow_is_answered_and_skips_time_too(tmp_path):
    steps = "steps: [{id: ok, ask: Well, schema: {type: boolean}}, {id: rest, sleep: 1h}]"
    manifest = "{name: flow, version: 1.0.0, workflow: w.yaml}"
    async with TestAgent(write_agent(tmp_path, manifest, files={"w.yaml": steps})) as agent:
        run = await agent.start("run")
        await run.answer(True)
        assert run.waiting_for == {"kind": "sleep", "name": "rest"}
        await run.skip(3600)
        assert run.output["steps"] == {"ok": True, "rest": None}


def test_a_direct_call_gives_the_result_or_says_how_to_answer(agent):
    with agent:
        assert agent.sync.call("total") == 80
        assert agent.sync.start("total", crash_at="part").output == 80
        with pytest.raises(CallError, match="start"):
            agent.sync.call("refund")
