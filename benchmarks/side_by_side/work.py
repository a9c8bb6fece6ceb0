"""What every side is asked, and how much of it."""

import json
from dataclasses import dataclass

SMALL = {"text": "hello", "count": 3}
LARGE = {"text": "lorem ipsum sit " * 2**16, "count": 3}
INVALID = {"text": "hello", "count": "three"}
TOKENS = [f"token{number}" for number in range(100)]
STREAM = {"text": "token", "count": len(TOKENS)}
LEAST_ROUNDS = 3


def encoded(body: object) -> bytes:
    return json.dumps(body).encode()


@dataclass(frozen=True)
class Effort:
    rounds: int
    # The next four are for one side in one round.
    seconds: int
    events: int
    agents: int
    calls: int
    time_limit: float = 14.5 * 60

    def allows_another_round(self, rounds_done: int, elapsed: float) -> bool:
        return rounds_done < LEAST_ROUNDS or elapsed + elapsed / rounds_done <= self.time_limit


FULL = Effort(rounds=5, seconds=2, events=2, agents=10, calls=500)
QUICK = Effort(rounds=1, seconds=1, events=2, agents=3, calls=500)
