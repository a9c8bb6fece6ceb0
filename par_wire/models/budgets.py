"""How much of a request fits an agent's budgets. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from apkg_tools.manifest import Budget
from par_wire.errors import AgentError
from par_wire.models.messages import Ask

# A request with no limit is taken to write at most this. Few models can write more.
LONGEST_REPLY = 131_072
# Nearer the end of a budget, it is given a limit in this range: a share of what is free.
_ADDED_LIMITS = (4096, 16_384)
_SHARE = 4


class Amount(NamedTuple):
    tokens: int = 0
    cost: float = 0.0

    def plus(self, other: "Amount", sign: int = 1) -> "Amount":
        return Amount(self.tokens + sign * other.tokens, self.cost + sign * other.cost)


NOTHING = Amount()


@dataclass
class Account:
    """What one run, or one day, has spent, and what its requests in flight hold."""

    spent: Amount = NOTHING
    held: Amount = NOTHING


class SharedBudget(NamedTuple):
    """That of a run with `include_callees`, for a request made beneath it."""

    agent: str
    budget: Budget
    run: Account


class Grant(NamedTuple):
    limit: int | None  # For the request. None leaves it without one.
    held: Amount


class _Limit(NamedTuple):
    agent: str
    name: str
    limit: float
    spent: float
    held: float
    prompt: float  # What the request's prompt takes of it.
    per_token: float  # What each token of the reply's limit takes.

    def room(self, used: float) -> float:
        """The reply's limit that fits beside `used`. Negative if not even the prompt does."""
        free = self.limit - used - self.prompt + 1e-9  # Sums of money are not exact.
        return free // self.per_token if self.per_token else math.copysign(math.inf, free)


def grant(
    agent: str,
    budget: Budget,
    run: Account,
    day: Account,
    ask: Ask,
    may_wait: bool,
    shared: Sequence[SharedBudget] = (),
) -> Grant | None:
    """What to hold, or None to wait for requests in flight. Raises `budget_exceeded`.

    Those seldom use all they hold, so waiting is better than a reply that is cut off.
    """
    limits = _limits(agent, budget, run, day, ask)
    for each in shared:
        limits += _limits(each.agent, each.budget, each.run, None, ask)
    if not limits:
        return Grant(ask.output, _amount(ask, ask.output or 0))
    tightest = min(limits, key=lambda each: each.room(each.spent))
    if (ever := tightest.room(tightest.spent)) < ask.least:
        raise _exceeded(tightest, ask)
    tightest = min(limits, key=lambda each: each.room(each.spent + each.held))
    now = tightest.room(tightest.spent + tightest.held)
    if ask.output is None and now >= _SHARE * LONGEST_REPLY:
        return Grant(None, _amount(ask, LONGEST_REPLY))
    least, most = _ADDED_LIMITS
    wanted = min(max(now // _SHARE, least), most) if ask.output is None else ask.output
    wanted = min(wanted, ever)
    if now < wanted and may_wait:
        return None
    if now < ask.least:
        raise _exceeded(tightest, ask)
    limit = int(min(wanted, now))
    return Grant(limit, _amount(ask, limit))


def _amount(ask: Ask, limit: int) -> Amount:
    for_input, for_output = ask.price or (0, 0)
    output = limit * ask.replies
    return Amount(ask.prompt + output, (ask.prompt * for_input + output * for_output) / 1e6)


def _limits(
    agent: str, budget: Budget, run: Account, day: Account | None, ask: Ask
) -> list[_Limit]:
    prompt, per_token = _amount(ask, 0), _amount(replace(ask, prompt=0), 1)
    limits = []
    for name, limit in budget.limits.items():
        unit, _, period = name.partition("_per_")
        if (account := run if period == "run" else day) is None:
            continue
        if unit == "cost" and ask.price is None:
            message = (
                f"{agent} has budget.{name}, and the model {ask.model} has no price. "
                f"Add one to MODEL_PRICES, such as {ask.model}=2.50/10."
            )
            raise AgentError("model_not_priced", message, 403)
        amounts = account.spent, account.held, prompt, per_token
        limits.append(_Limit(agent, name, limit, *(getattr(amount, unit) for amount in amounts)))
    return limits


def _exceeded(budget: _Limit, ask: Ask) -> AgentError:
    left = round(max(budget.limit - budget.spent, 0), 9)
    needed = budget.prompt + budget.per_token * ask.least
    in_tokens = budget.name.startswith("tokens")
    show = "{:,}".format if in_tokens else _money
    need = (
        f"needs at least {show(needed)} tokens" if in_tokens else f"costs at least {show(needed)}"
    )
    state = f"has {show(left)} left" if left < needed else "is held by unfinished requests"
    renewal = ", or wait for 00:00 UTC" if budget.name.endswith("day") else ""
    return AgentError(
        "budget_exceeded",
        f"This request {need}, and {budget.agent}'s budget of {show(budget.limit)} {state}. "
        f"Raise budget.{budget.name}{renewal}.",
        status=429,
        details={"budget": budget.name, "limit": budget.limit, "left": left},
    )


def _money(amount: float) -> str:
    """With no exponent, however small or large it is."""
    return f"{amount:,.9f}".rstrip("0").rstrip(".")
