"""Public requests that may yet start a worker or write to the store. A reload waits for them."""

import time
from contextvars import ContextVar

from par_wire.http.exchange import Exchange


class PendingRequest:
    __slots__ = ("began", "exchange", "name")

    def __init__(self, name: str, exchange: Exchange | None = None) -> None:
        self.name = name
        self.began = time.monotonic()
        self.exchange = exchange
        PENDING.add(self)
        _current.set(self)

    def has_answered(self) -> bool:
        return self.exchange is not None and self.exchange.response_started

    def end(self, _: object = None) -> None:
        PENDING.discard(self)
        # Its task's context points back here, so every call would wait for the garbage collector.
        self.exchange = None


PENDING: set[PendingRequest] = set()
_current: ContextVar[PendingRequest | None] = ContextVar("pending", default=None)


def only_waits_from_here() -> None:
    """This request has reached a worker or follows a run. An old supervisor can finish it."""
    if request := _current.get():
        PENDING.discard(request)
