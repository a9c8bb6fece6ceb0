"""Decides whether a call goes to an agent's canary. The supervisor and calling workers agree."""

from secrets import randbelow


def goes_to_canary(percent: int, slot: int | None) -> bool:
    """A call with an affinity slot always takes one side, and keeps the canary as its share grows.

    Any other is drawn by lot: taking turns could fall in step with a pattern in the calls. The
    lot does not come from `random`, which an agent may have seeded.
    """
    lot = randbelow(100) if slot is None else (slot >> 8) % 100  # The low bits pick the replica.
    return lot < percent
