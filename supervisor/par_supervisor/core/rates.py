"""Rates of requests, such as `60/m`, and the buckets that hold callers to them."""

import math
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, Self

from apkg_tools.parsing.units import parse_duration

_RATE = re.compile(r"([0-9]{1,9})\s*(?:/|per\s)\s*([0-9.]*)\s*([a-z]+)")
_ROUNDING = 1e-6


class Rate(NamedTuple):
    requests: int
    seconds: float
    text: str

    @classmethod
    def parse(cls, typed: str) -> Self:
        """Raises ValueError, with the fix."""
        problem = f"{typed[:40]!r} is not a rate. Write it like 60/m, 5/s or 1000/12h."
        if not (found := _RATE.fullmatch(typed.strip().lower())):
            raise ValueError(problem)
        try:
            requests, seconds = int(found[1]), parse_duration((found[2] or "1") + found[3])
        except ValueError:
            raise ValueError(problem) from None
        if not (requests and seconds):
            raise ValueError(problem)
        return cls(requests, seconds, f"{requests}/{found[2]}{found[3]}")


class Buckets:
    """A token bucket for each key: `60/m` allows 60 at once, and then one each second.

    Each is stored as the time at which it will be full again. Past `most` keys, the one that was
    used longest ago is forgotten.
    """

    def __init__(self, most: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._most = most
        self._clock = clock
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()

    def __len__(self) -> int:
        return len(self._full_at)

    def save(self) -> list[tuple[Hashable, float]]:
        """Those that are not full. The monotonic clock is the same in every process."""
        now = self._clock()
        return [(key, full_at) for key, full_at in self._full_at.items() if full_at > now]

    def load(self, saved: Iterable[tuple[Hashable, float]]) -> None:
        self._full_at.update(saved)

    def take(self, key: Hashable, rate: Rate) -> int:
        """0 if the request may go on, else the seconds to wait. A refusal costs nothing."""
        now = self._clock()
        before = max(self._full_at.pop(key, now), now)
        after = before + rate.seconds / rate.requests
        wait = after - now - rate.seconds - _ROUNDING
        self._full_at[key] = before if wait > 0 else after
        if len(self._full_at) > self._most:
            self._full_at.popitem(last=False)
        return max(0, math.ceil(wait))
