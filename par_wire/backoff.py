"""The one formula for how long to wait before trying again."""

import random

_MOST_DOUBLINGS = 32  # Keeps a long series of failures from overflowing a float.


def backoff(first: float, doublings: int, longest: float) -> float:
    """Seconds to wait: `first`, doubled that many times, but no more than `longest`."""
    return min(first * 2.0 ** min(doublings, _MOST_DOUBLINGS), longest)


def restart_delay(failures_in_a_row: int, longest: float) -> float:
    """A process's first restart is at once. Later ones are spread, so that they don't coincide."""
    if failures_in_a_row <= 1:
        return 0.0
    return backoff(0.1, failures_in_a_row - 2, longest) * random.uniform(0.5, 1.0)
