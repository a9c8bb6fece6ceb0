import asyncio
import sqlite3

import pytest

from apkg_tools.manifest import Budget
from par_wire.ledger import SCHEMA, UsageLedger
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


class Books:
    def __init__(self):
        self.now = 0.0
        db = sqlite3.connect(":memory:", isolation_level=None)
        db.executescript(SCHEMA)
        self.ledger = UsageLedger(db, lambda: self.now)

    def ask(self, agent="a", **params):
        return self.ledger.handle(agent, Budget(tokens_per_day=100), params)

    def hold(self, name, most, agent="a"):
        return self.ask(agent, action="hold", id=name, least=1, most=most)

    def settle(self, name, tokens, cost=None):
        self.ask(action="settle", id=name, input_tokens=tokens, output_tokens=0, cost=cost)


def test_the_day_ends_at_midnight_utc_and_the_total_goes_on():
    books = Books()
    books.settle("1", 60, cost=0.5)
    books.settle("2", 40)
    books.now = 86_399
    assert books.hold("3", 10)["granted"] == 0
    assert books.hold("3", 10, agent="b")["granted"] == 10
    books.now = 86_400
    assert books.hold("3", 10)["granted"] == 10
    nothing = {"requests": 0, "input_tokens": 0, "output_tokens": 0, "cost": None}
    assert books.ledger.summary("a") == {
        "today": {**nothing, "held_tokens": 10},
        "total": {**nothing, "requests": 2, "input_tokens": 100, "cost": 0.5},
    }
    books.ledger.forget("a")
    assert books.ledger.summary("a") == {"today": {**nothing, "held_tokens": 0}, "total": nothing}


def test_the_hold_of_a_dead_worker_becomes_spent():
    books = Books()
    books.hold("never settled", 70)
    assert books.hold("2", 50) == {"granted": 30, "left": 100}
    books.settle("2", 0)
    books.now = 601
    assert books.hold("3", 50) == {"granted": 30, "left": 30}


@pytest.mark.parametrize(("tokens", "cost"), [(-5, None), (2**70, None), (1, float("nan"))])
def test_the_ledger_refuses_impossible_amounts(tokens, cost):
    with pytest.raises(AgentError, match="not a request"):
        Books().settle("1", tokens, cost)
