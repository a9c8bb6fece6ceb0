import asyncio
import sqlite3

import pytest

from apkg_tools.manifest import Budget
from par_wire.errors import AgentError
from par_wire.models import ledger_tables
from par_wire.models.budgets import Account
from par_wire.models.ledger import Ledger, Reservation
from par_wire.models.messages import Ask, Outcome, Settle, Spent


class Books:
    def __init__(self):
        self.now = 0.0
        self.db = sqlite3.connect(":memory:", isolation_level=None)
        self.db.executescript("".join(ledger_tables.STEPS))
        self.budget = Budget(tokens_per_day=100)
        self.reopen()

    def reopen(self):
        self.ledger = Ledger(self.db, lambda: self.now)

    async def save(self):
        async def write(change):
            change(self.db)

        await self.ledger.save(write)

    async def hold(self, output, agent="a", patience=0, **more):
        self.last = Reservation(agent, Account(), Ask("m", 0, output, patience=patience, **more))
        return await self.ledger.hold(self.last, lambda: self.budget)

    async def spend(self, tokens, cost=None):
        await self.hold(tokens)
        self.ledger.settle(self.last, Spent(tokens, cost=cost))


@pytest.fixture
def books():
    books = Books()
    yield books
    books.db.close()


async def test_the_day_ends_at_midnight_utc_and_the_total_goes_on(books):
    await books.spend(60, cost=0.5)
    await books.spend(40)
    books.now = 86_399
    with pytest.raises(AgentError, match="has 0 left"):
        await books.hold(10)
    assert await books.hold(10, agent="b") == 10
    books.now = 86_400
    assert await books.hold(10) == 10
    nothing = {"requests": 0, "input_tokens": 0, "output_tokens": 0, "cost": None}
    expected = {
        "today": {**nothing, "held_tokens": 10},
        "total": {**nothing, "requests": 2, "input_tokens": 100, "cost": 0.5},
    }
    assert books.ledger.summary("a") == expected
    await books.save()
    books.reopen()
    assert books.ledger.summary("a") == expected


async def test_a_hold_that_was_never_settled_counts_as_spent_for_its_day(books):
    await books.hold(70)
    await books.save()
    books.reopen()
    assert await books.hold(50, patience=30) == 30
    books.now = 86_400
    books.reopen()
    assert await books.hold(100) == 100


async def test_a_request_that_waits_is_held_to_a_budget_that_was_lowered_meanwhile(books):
    await books.hold(70)
    first = books.last
    waiting = asyncio.create_task(books.hold(50, patience=30))
    await asyncio.sleep(0)
    books.budget = Budget(tokens_per_day=30)
    books.ledger.settle(first, Spent(10))
    assert await waiting == 20


@pytest.mark.parametrize(
    ("budget", "limit"),
    [(100, 100), (9000, 4096), (40_000, 10_000), (200_000, 16_384), (10**6, None)],
)
async def test_a_request_with_no_limit_gets_one_only_near_the_budget(books, budget, limit):
    books.budget = Budget(tokens_per_day=budget)
    assert await books.hold(None) == limit


async def test_several_replies_share_what_is_left(books):
    assert await books.hold(80, replies=4) == 25


async def test_what_could_not_be_saved_is_saved_later(books):
    async def full(change):
        raise sqlite3.OperationalError

    await books.spend(60)
    with pytest.raises(sqlite3.OperationalError):
        await books.ledger.save(full)
    await books.spend(10)
    await books.save()
    books.reopen()
    assert books.ledger.summary("a")["today"]["input_tokens"] == 70


def test_the_first_format_keeps_its_counts():
    db = sqlite3.connect(":memory:")
    db.executescript(ledger_tables.STEPS[0])
    db.execute("INSERT INTO usage_days VALUES ('a', '1970-01-01', 2, 30, 40, 0.5)")
    db.execute("INSERT INTO usage_holds VALUES ('a', 'x', '1970-01-01', 9, 0)")
    db.executescript(ledger_tables.STEPS[1])
    today = Ledger(db, lambda: 0).summary("a")["today"]
    db.close()
    assert list(today.values()) == [2, 30, 40, 0.5, 9]


@pytest.mark.parametrize("spent", [Spent(-5), Spent(2**70), Spent(1, cost=float("nan"))])
def test_a_worker_cannot_report_impossible_amounts(spent):
    outcome = {**vars(Outcome(200)), "spent": vars(spent)}
    with pytest.raises(ValueError, match="spent"):
        Settle.parser.validate_python({"id": "1", "outcome": outcome})
