"""What each agent has spent on models, by UTC day.

A request first holds the most it could spend, and afterwards settles for what it did spend, so
requests in flight together can't pass a budget between them. The counts are kept in memory, so
that no request waits for a disk, and their owner stores the changes with `save`.
"""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from apkg_tools.manifest import Budget
from par_wire.models import ledger_tables as tables
from par_wire.models.budgets import NOTHING, Account, Amount, SharedBudget, grant
from par_wire.models.ledger_tables import Entry, Total
from par_wire.models.messages import Ask, Spent

Write = Callable[[Callable[[sqlite3.Connection], None]], Awaitable[None]]
# An agent chooses the names that it sends. Further ones of the same day share a row.
_MOST_MODELS = 100


@dataclass
class _Book:
    day: str
    today: Total
    total: Total
    # The holds of requests whose end nobody saw. They count against the day as if spent.
    abandoned: Amount
    held: Amount = NOTHING
    models: set[str] = field(default_factory=set)

    def account(self) -> Account:
        return Account(amount_of(self.today.spent).plus(self.abandoned), self.held)


def amount_of(spent: Spent) -> Amount:
    return Amount(spent.tokens, spent.cost or 0.0)


@dataclass
class Reservation:
    """One request's place in the ledger, from its hold until it is settled."""

    agent: str
    run: Account
    ask: Ask
    principal: str = ""
    held: Amount = NOTHING
    is_open: bool = True
    shared: list[SharedBudget] = field(default_factory=list)

    @property
    def accounts(self) -> list[Account]:
        return [self.run, *(each.run for each in self.shared)]


class Ledger:
    def __init__(self, db: sqlite3.Connection, clock: Callable[[], float] = time.time) -> None:
        # Each is told what an agent has just spent.
        self.listeners: list[Callable[[str, Spent], None]] = []
        self._db = db
        self._clock = clock
        self._books: dict[str, _Book] = {}
        self._unsaved: dict[Entry, Total] = {}
        self._unsaved_holds: set[str] = set()
        # One for all agents, since a request may wait for another agent's under a shared budget.
        self._released = asyncio.Event()

    async def hold(self, reservation: Reservation, budget: Callable[[], Budget]) -> int | None:
        """The reply's limit, or None to leave it without one. Raises `budget_exceeded`."""
        agent, run, ask = reservation.agent, reservation.run, reservation.ask
        give_up_at = time.monotonic() + ask.patience
        while reservation.is_open:
            book, wait = self._book(agent), give_up_at - time.monotonic()
            day, shared = book.account(), reservation.shared
            if granted := grant(agent, budget(), run, day, ask, wait > 0, shared):
                self._move(reservation, granted.held)
                return granted.limit
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._released.wait()
        return None

    def take_up(self, reservation: Reservation, held: Amount) -> None:
        """Go on with an earlier supervisor's hold, which was read from the store as abandoned."""
        book = self._book(reservation.agent)
        rest = book.abandoned.plus(held, -1)
        book.abandoned = rest if rest.tokens > 0 else NOTHING
        self._move(reservation, held)

    def settle(self, reservation: Reservation, spent: Spent, *, abandon: bool = False) -> None:
        """With `abandon`, the rest of the hold is not given back, since it may have been spent."""
        book, used = self._book(reservation.agent), amount_of(spent)
        if abandon and (rest := reservation.held.plus(used, -1)).tokens > 0:
            book.abandoned = book.abandoned.plus(Amount(rest.tokens, max(rest.cost, 0)))
        self._move(reservation, NOTHING)
        reservation.is_open = False
        for account in reservation.accounts:
            account.spent = account.spent.plus(used)
        if spent.tokens:
            added, model = Total(1, spent), reservation.ask.model
            book.today, book.total = book.today.plus(added), book.total.plus(added)
            if len(book.models) < _MOST_MODELS:
                book.models.add(model)
            known = model if model in book.models else ""
            self._add(Entry(reservation.agent, book.day, known, reservation.principal), added)
            for listener in self.listeners:
                listener(reservation.agent, spent)
        self._released.set()
        self._released = asyncio.Event()

    def summary(self, agent: str) -> dict[str, Any]:
        book = self._book(agent)
        held = book.held.tokens + book.abandoned.tokens
        return {"today": {**_shown(book.today), "held_tokens": held}, "total": _shown(book.total)}

    def forget(self, agent: str) -> None:
        """For an agent whose rows are deleted."""
        self._books.pop(agent, None)
        self._unsaved_holds.discard(agent)
        self._unsaved = {entry: it for entry, it in self._unsaved.items() if entry.agent != agent}

    async def save(self, write: Write) -> None:
        """Stores what has changed, in one transaction. If that fails, the next `save` has it."""
        added, self._unsaved = self._unsaved, {}
        agents, self._unsaved_holds = self._unsaved_holds, set()
        books = {agent: self._book(agent) for agent in agents}
        held = {agent: (it.day, it.held.plus(it.abandoned)) for agent, it in books.items()}
        try:
            if added or held:
                await write(partial(tables.write, added=added, held=held, now=self._clock()))
        except Exception:
            self._unsaved_holds |= agents & self._books.keys()
            for entry, total in added.items():
                if entry.agent in self._books:
                    self._add(entry, total)
            raise

    def day(self, days_ago: int = 0) -> str:
        return time.strftime("%Y-%m-%d", time.gmtime(self._clock() - days_ago * 86400))

    def _add(self, entry: Entry, total: Total) -> None:
        self._unsaved[entry] = self._unsaved.get(entry, Total()).plus(total)

    def _move(self, reservation: Reservation, held: Amount) -> None:
        change, reservation.held = held.plus(reservation.held, -1), held
        book = self._book(reservation.agent)
        book.held = book.held.plus(change)
        for account in reservation.accounts:
            account.held = account.held.plus(change)
        self._unsaved_holds.add(reservation.agent)

    def _book(self, agent: str) -> _Book:
        day, db = self.day(), self._db
        if (book := self._books.get(agent)) is None:
            today, total = tables.read_total(db, agent, day), tables.read_total(db, agent, "")
            book = self._books[agent] = _Book(day, today, total, tables.read_held(db, agent, day))
        elif book.day < day:
            book.day, book.today, book.abandoned, book.models = day, Total(), NOTHING, set()
        return book


def _shown(total: Total) -> dict[str, Any]:
    spent = total.spent
    tokens = {"input_tokens": spent.input_tokens, "output_tokens": spent.output_tokens}
    return {"requests": total.requests, **tokens, "cost": spent.cost}
