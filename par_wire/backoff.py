"""The one formula for how long to wait before trying again."""

_MOST_DOUBLINGS = 32  # Keeps a long series of failures from overflowing a float.


def backoff(first: float, doublings: int, longest: float) -> float:
    """Seconds to wait: `first`, doubled that many times, but no more than `longest`."""
    return min(first * 2.0 ** min(doublings, _MOST_DOUBLINGS), longest)
