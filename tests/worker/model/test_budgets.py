import asyncio

import pytest

from par_worker import AgentError
from tests.support.model_server import Fail, Say

HI = [{"role": "user", "content": "Hi"}]
PROMPT = 5  # what HI is estimated at


def greedy(request):
    return Say("x", usage=(PROMPT, request.max_tokens), delay=0.05)


async def test_a_run_is_capped_then_stopped_and_the_next_starts_afresh(start, server, either_env):
    server.script(default=greedy)
    runtime = start(either_env, tokens_per_run=100)
    model = runtime.own_context().model
    await model.complete(HI, max_tokens=60)
    await model.complete(HI, max_tokens=60)
    with pytest.raises(AgentError, match=r"budget\.tokens_per_run") as caught:
        await model.complete(HI)
    assert (caught.value.code, caught.value.status) == ("budget_exceeded", 429)
    assert [request.max_tokens for request in server.requests] == [60, 30]
    await runtime.own_context().model.complete(HI)
    assert server.requests[-1].max_tokens == 95


async def test_a_prompt_larger_than_the_budget_is_never_sent(connect, server):
    with pytest.raises(AgentError, match="has 100 left"):
        await connect(server.env, tokens_per_day=100).complete([{**HI[0], "content": "x" * 999}])
    assert server.requests == []


@pytest.mark.parametrize("budget", ["tokens_per_run", "tokens_per_day"])
async def test_concurrent_requests_cannot_pass_the_budget(connect, server, budget):
    server.script(default=greedy)
    model = connect(server.env, **{budget: 250})
    asked = [model.complete(HI, max_tokens=95) for _ in range(8)]
    outcomes = await asyncio.gather(*asked, return_exceptions=True)
    assert model.usage.total_tokens == 250
    assert [o.status for o in outcomes if isinstance(o, Exception)] == [429] * 5


@pytest.mark.parametrize("budget", ["tokens_per_run", "tokens_per_day"])
async def test_a_request_short_only_because_of_others_waits_for_them(connect, server, budget):
    server.script(default=Say("x", usage=(5, 5), delay=0.05))
    model = connect(server.env, **{budget: 1000})
    await asyncio.gather(*(model.complete(HI, max_tokens=700) for _ in range(3)))
    assert [request.max_tokens for request in server.requests] == [700] * 3


async def test_standalone_the_day_is_kept_in_the_workspace(connect, server):
    server.script(Fail(400), default=greedy)
    with pytest.raises(AgentError, match="HTTP 400"):
        await connect(server.env, tokens_per_day=100).complete(HI)
    assert (await connect(server.env, tokens_per_day=100).complete(HI)).usage.total_tokens == 100
    with pytest.raises(AgentError, match="00:00 UTC"):
        await connect(server.env, tokens_per_day=100).complete(HI)


async def test_a_cancelled_request_pays_for_its_prompt_and_frees_the_rest(connect, server):
    server.script(Say("never", delay=30), greedy)
    model = connect(server.env, tokens_per_day=100)
    task = asyncio.create_task(model.complete(HI))
    while not server.requests:
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    await model.complete(HI)
    assert server.requests[1].max_tokens == 100 - 2 * PROMPT


async def test_a_budget_in_money_caps_the_reply_and_needs_a_price(connect, server):
    server.script(default=greedy)
    priced = {**server.env, "MODEL_PRICES": "scr*=1000/2000"}
    model = connect(priced, cost_per_run=0.105)
    assert (await model.complete(HI)).usage.cost == pytest.approx(0.105)
    with pytest.raises(AgentError, match=r"budget\.cost_per_run"):
        await model.complete(HI)
    with pytest.raises(AgentError, match="scripted has no price"):
        await connect(server.env, cost_per_day=5).complete(HI)
    assert [request.max_tokens for request in server.requests] == [50]
