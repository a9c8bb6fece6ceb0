"""Public requests that may yet start a worker or write to the store. A reload waits for them."""

import time
from collections.abc import Callable
from contextvars import ContextVar


class PendingRequest:
    __slots__ = ("began", "has_answered", "name")

    def __init__(self, name: str, has_answered: Callable[[], bool] = bool) -> None:
        self.name = name
        self.began = time.monotonic()
        self.has_answered = has_answered
        PENDING.add(self)
        _current.set(self)

    def end(self, _: object = None) -> None:
        PENDING.discard(self)


PENDING: set[PendingRequest] = set()
_current: ContextVar[PendingRequest | None] = ContextVar("pending", default=None)


def only_waits_from_here() -> None:
    """This request has reached a worker or follows a run. An old supervisor can finish it."""
    if request := _current.get():
        PENDING.discard(request)
