"""Which endpoint to try next, and when."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from par_wire.backoff import backoff
from par_wire.errors import AgentError
from par_wire.models.causes import Cause
from par_wire.models.endpoints import Endpoint
from par_wire.models.failures import Failure

logger = logging.getLogger("par_worker.model")

_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 8.0
_LONGEST_WAIT = 60.0
_RETRIES = 2
# A server that says it is busy is likely to come back. These retries span at least 7.75 s.
_RETRIES_WHILE_BUSY = 5
_BUSY = (429, 502, 503, 529)


class Reachable(Protocol):
    endpoint: Endpoint
    retry_at: float  # On the monotonic clock; set by Retry-After.


C = TypeVar("C", bound=Reachable)


@dataclass
class _Candidate(Generic[C]):
    connection: C
    attempts: int = 0
    backoff_until: float = 0.0
    failure: Failure | None = None

    @property
    def ready_at(self) -> float:
        return max(self.backoff_until, self.connection.retry_at)

    def may_be_tried(self, retries: int | None) -> bool:
        if self.failure is None:
            return True
        if retries is None:
            retries = _RETRIES_WHILE_BUSY if self.failure.status in _BUSY else _RETRIES
        return self.failure.retry and self.attempts <= retries

    def describe(self) -> str:
        endpoint = self.connection.endpoint
        reasons = [self.failure.message] if self.failure else []
        if (rest := self.connection.retry_at - time.monotonic()) > 0:
            reasons.append(f"it asked for no calls in the next {rest:.0f} s")
        return f"{endpoint.model} at {endpoint.url}: {'; '.join(reasons) or 'not tried'}"


class Failover(Generic[C]):
    """Picks an endpoint for each attempt of a request, and waits only if none is ready."""

    def __init__(self, connections: Sequence[C], retries: int | None) -> None:
        self._candidates = [_Candidate(connection) for connection in connections]
        self._retries = retries
        self._current = self._candidates[0]

    async def next_connection(self, remaining: float | None) -> C:
        retryable = [each for each in self._candidates if each.may_be_tried(self._retries)]
        if not retryable:
            raise self.error()
        now = time.monotonic()
        self._current = min(retryable, key=lambda c: (max(c.ready_at, now), c.attempts))
        wait = self._current.ready_at - now
        if wait > 0:
            if wait > _LONGEST_WAIT or (remaining is not None and wait >= remaining):
                raise self.error()
            await asyncio.sleep(wait)
        return self._current.connection

    def record(self, failure: Failure) -> None:
        current = self._current
        current.failure = failure
        if failure.retry_after is not None:
            current.connection.retry_at = time.monotonic() + failure.retry_after
        else:
            delay = backoff(_FIRST_BACKOFF, current.attempts, _LONGEST_BACKOFF)
            current.backoff_until = time.monotonic() + delay * random.uniform(1, 1.5)
        current.attempts += 1
        logger.warning("%s", current.describe())

    def error(self) -> AgentError:
        failures = [candidate.failure for candidate in self._candidates if candidate.failure]
        code, status = "model_failed", 502
        if failures and all(failure.timed_out for failure in failures):
            code, status = "model_timeout", 504
        elif any(Cause.TOOLS in failure.causes for failure in failures):
            code = "model_tools_unsupported"
        reasons = " | ".join(candidate.describe() for candidate in self._candidates)
        too_long = any(Cause.PROMPT_TOO_LONG in failure.causes for failure in failures)
        details = {"cause": "prompt_too_long"} if too_long else None
        return AgentError(code, f"The model gave no reply. {reasons}", status, details)
