"""An agent's lifecycle as a table, and the arithmetic of restarts. No I/O."""

from collections import deque
from enum import Enum, StrEnum, auto


class State(StrEnum):
    INSTALLING = "installing"
    STARTING = "starting"
    RUNNING = "running"
    IDLE = "idle"
    BACKOFF = "backoff"
    STOPPED = "stopped"
    FAILED = "failed"


class Event(Enum):
    INSTALL = auto()  # Dependencies are being fetched.
    LAUNCH = auto()  # A worker is being started.
    READY = auto()  # A worker takes calls.
    LOST = auto()  # The last worker is gone.
    WAIT = auto()  # The next start is delayed.
    GIVE_UP = auto()  # A start failed for good, or the restart budget is spent.
    IDLE = auto()  # No call came within the idle timeout.
    STOP = auto()  # The operator said so.


_UP = {State.INSTALLING, State.STARTING, State.BACKOFF, State.RUNNING}
_DOWN = {State.IDLE, State.STOPPED, State.FAILED}

# Event: (the states in which it applies, the state it leads to). In any other, it changes nothing.
TRANSITIONS: dict[Event, tuple[set[State], State]] = {
    Event.INSTALL: ({State.STARTING}, State.INSTALLING),
    Event.LAUNCH: (_DOWN | {State.INSTALLING, State.BACKOFF}, State.STARTING),
    Event.READY: (_UP | _DOWN, State.RUNNING),
    Event.LOST: ({State.RUNNING}, State.STARTING),
    Event.WAIT: ({State.INSTALLING, State.STARTING}, State.BACKOFF),
    Event.GIVE_UP: (_UP, State.FAILED),
    Event.IDLE: ({State.RUNNING}, State.IDLE),
    Event.STOP: (_UP | _DOWN, State.STOPPED),
}

# A worker that lived this long has its next restart at once.
HEALTHY_AFTER = 10.0


def next_state(state: State, event: Event) -> State:
    sources, target = TRANSITIONS[event]
    return target if state in sources else state


class RestartBudget:
    def __init__(self, restarts: int, window: float) -> None:
        self._restarts = restarts
        self._window = window
        self._times: deque[float] = deque()

    def spend(self, now: float) -> bool:
        """False if this restart would be one too many for the window."""
        while self._times and now - self._times[0] > self._window:
            self._times.popleft()
        self._times.append(now)
        return len(self._times) <= self._restarts
