"""Timing work, waiting for it, and taking turns."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from benchmarks.harness.errors import BenchmarkError

T = TypeVar("T")


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def wait_until(
    condition: Callable[[], T | None], what: str, timeout: float = 120, pause: float = 0.02
) -> T:
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise BenchmarkError(f"Waited {timeout:g} s in vain for {what}.")
        time.sleep(pause)
    return value


def turns(sides: Sequence[T], rounds: int) -> Iterator[T]:
    """Each side once a round. The first place rotates, so that noise falls on all alike."""
    for number in range(rounds):
        first = number % len(sides)
        yield from (*sides[first:], *sides[:first])
