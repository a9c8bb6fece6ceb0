"""Notices when the agent goes round in circles."""

import json
from collections import deque
from dataclasses import dataclass

from par_react.replies import Action

WINDOW = 5


@dataclass(frozen=True)
class Move:
    """A call is a repeat only if its result and the files are the same too."""

    label: str
    fingerprint: int

    @classmethod
    def of(cls, action: Action, result: str, files: int) -> "Move":
        call = json.dumps([action.name, action.input], sort_keys=True)
        return cls(str(action), hash((call, result, files)))


class RepeatWatch:
    def __init__(self) -> None:
        self.strikes = 0
        self._turns: deque[list[Move]] = deque(maxlen=WINDOW - 1)  # the ones before this one
        self._fresh_turns = 0

    def cycle(self, moves: list[Move]) -> list[str]:
        """Record a turn. If it brought nothing new, return the calls of the circle it closed."""
        earlier = [move for turn in self._turns for move in turn]
        self._turns.append(moves)
        if not all(move in earlier for move in moves):
            self._fresh_turns += 1
            if self._fresh_turns >= WINDOW:
                self.strikes = 0
            return []
        self._fresh_turns = 0
        self.strikes += 1
        latest = max(at for at, move in enumerate(earlier) if move == moves[0])
        return [move.label for move in earlier[latest:]]
