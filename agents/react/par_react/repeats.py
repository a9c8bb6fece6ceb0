"""Detects an agent that keeps repeating the same calls."""

import json
import re
from collections import deque
from dataclasses import dataclass

from par_react.replies import Action

WINDOW = 5
DURATION = re.compile(r" in \d+\.\d+s")  # Removed, or repeated test runs would all differ.


@dataclass(frozen=True)
class CallRecord:
    """One tool call. Two are equal only if their results and the files are equal too."""

    label: str
    fingerprint: int

    @classmethod
    def of(cls, action: Action, result: str, files: int) -> "CallRecord":
        request = json.dumps([action.name, action.input], sort_keys=True)
        return cls(str(action), hash((request, DURATION.sub("", result), files)))


class LoopDetector:
    def __init__(self) -> None:
        self.strikes = 0
        self._turns: deque[list[CallRecord]] = deque(maxlen=WINDOW - 1)  # the ones before this one
        self._fresh_turns = 0

    def cycle(self, calls: list[CallRecord]) -> list[str]:
        """Records a turn. If all its calls are repeats, returns the calls in the loop."""
        earlier = [call for turn in self._turns for call in turn]
        self._turns.append(calls)
        if not all(call in earlier for call in calls):
            self._fresh_turns += 1
            if self._fresh_turns >= WINDOW:
                self.strikes = 0
            return []
        self._fresh_turns = 0
        self.strikes += 1
        latest = max(at for at, call in enumerate(earlier) if call == calls[0])
        return [call.label for call in earlier[latest:]]
