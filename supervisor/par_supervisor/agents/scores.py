"""The rule by which a new version clearly fails more than the old one. No I/O."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from par_wire.counters import Tally

_LEAST_ERRORS = 5
_LEAST_ODDS_RATIO = 2
_CHANCE = 1e-6  # Small, because the rule is asked again after every call.


@dataclass
class Score:
    """One version's finished calls. An error is a status from 500 up: a 4xx is the caller's."""

    calls: int = 0
    errors: int = 0
    seconds: float = 0.0

    @classmethod
    def of(cls, tallies: Iterable[Tally]) -> Self:
        score = cls()
        for tally in tallies:
            score.add(tally.statuses.items(), tally.seconds)
        return score

    @property
    def successes(self) -> int:
        return self.calls - self.errors

    def add(self, statuses: Iterable[tuple[int, int]], seconds: float) -> None:
        """Each pair is a status, and how many calls ended with it."""
        self.seconds += seconds
        for status, count in statuses:
            self.calls += count
            self.errors += count if status >= 500 else 0

    def since(self, then: "Score") -> "Score":
        return Score(
            self.calls - then.calls, self.errors - then.errors, self.seconds - then.seconds
        )


def clearly_worse(new: Score, old: Score) -> bool:
    """At least five errors, at least twice the odds of one, and too many to be chance."""
    return (
        new.errors >= _LEAST_ERRORS
        and new.errors * old.successes >= _LEAST_ODDS_RATIO * old.errors * new.successes
        and chance_if_equal(new, old) < _CHANCE
    )


def chance_if_equal(new: Score, old: Score) -> float:
    """Fisher's exact test: how often equally good versions leave `new` this many of the errors."""
    errors = new.errors + old.errors
    term = math.exp(
        _log_choose(new.calls, new.errors)
        + _log_choose(old.calls, old.errors)
        - _log_choose(new.calls + old.calls, errors)
    )
    total = term
    for k in range(new.errors, min(errors, new.calls)):
        term *= (new.calls - k) * (errors - k) / ((k + 1) * (old.calls - errors + k + 1))
        total += term
    return total


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
