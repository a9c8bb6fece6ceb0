"""Counts the calls that pass through the supervisor, and has them traced and logged if asked."""

import logging
from time import perf_counter
from typing import Self

from par_supervisor.agents.agent import ManagedAgent
from par_wire.counters import CALLER_LEFT, status_after
from par_wire.http.messages import ClientGone

# Stands for the export in a request to the agent's own app or gRPC service.
OWN_ROUTE = ""
log = logging.getLogger("par.calls")


class ObservedCall:
    """Put it around a call to a declared export. Set `status` for a failure that isn't raised."""

    __slots__ = ("_started", "agent", "export", "request_id", "route", "span", "status")

    def __init__(
        self,
        agent: ManagedAgent,
        export: str,
        route: str,
        request_id: str,
        traceparent: str | bytes | None = None,
    ) -> None:
        self.agent = agent
        self.export = export
        self.route = route
        self.request_id = request_id
        self.status = 200
        tracer = agent.shared.tracer
        self.span = tracer and tracer.begin(agent.name, export, route, request_id, traceparent)
        self._started = perf_counter()

    @property
    def trace(self) -> str | None:
        """The traceparent with which the worker continues the trace."""
        return self.span.traceparent if self.span else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        seconds = perf_counter() - self._started
        if error is not None:
            self.status = CALLER_LEFT if isinstance(error, ClientGone) else status_after(error)
        self.agent.tallies[self.export, self.route].add(self.status, seconds)
        if self.span:
            self.span.end(self.status)
        if log.isEnabledFor(logging.DEBUG):
            self._log(seconds)

    def _log(self, seconds: float) -> None:
        fields = {
            "level": "error" if self.status >= 500 else "info",
            "agent": self.agent.name,
            "export": self.export,
            "route": self.route,
            "status": self.status,
            "seconds": round(seconds, 6),
            "request_id": self.request_id,
        }
        if self.span:
            fields["trace_id"] = self.span.trace_id
        log.debug("call", extra={"fields": fields})
