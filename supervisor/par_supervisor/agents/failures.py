"""Counts and logs what goes wrong with one agent's workers."""

import logging
import time
from collections.abc import Callable

from par_supervisor.core.errors import summary_of
from par_supervisor.core.shortage import Shortage
from par_supervisor.workers.logs import AgentLog
from par_wire.errors import AgentError

log = logging.getLogger("par")


class Failures:
    def __init__(self, name: str, agent_log: AgentLog) -> None:
        self.last_error: str | None = None
        self.last_time: float | None = None
        self.last_restart: float | None = None
        self.listeners: list[Callable[[str], None]] = []  # Each is given every failure's text.
        self.restarts = 0  # Since its workers were last rolled.
        self.total_restarts = 0
        self.undone = False  # PAR has undone a rollout, and an operator may not know it yet.
        self._name = name
        self._log = agent_log

    def clear(self) -> None:
        self.restarts, self.last_error, self.last_restart = 0, None, None
        self.undone = False

    def count_restart(self) -> None:
        self.restarts += 1
        self.total_restarts += 1
        self.last_restart = time.time()

    def note(self, error: AgentError, headline: str = "", *, warn: bool = True) -> None:
        """Put it in the status and the agent's log, and with `warn` in the supervisor's log."""
        self.last_error, self.last_time = headline + error.message, time.time()
        for listener in self.listeners:
            listener(self.last_error)
        self._log.note(headline + summary_of(error))
        if warn:
            log.warning("%s: %s%s", self._name, headline, summary_of(error))

    def note_delay(self, shortage: Shortage) -> None:
        """Logged once, however many starts the same shortage holds up."""
        delay = Shortage(f"{shortage.message} PAR keeps trying to start {self._name}.")
        if self.last_error != delay.message:
            self.note(delay)
