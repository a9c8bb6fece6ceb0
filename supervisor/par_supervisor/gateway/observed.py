"""Counts the calls that pass through the supervisor, and has them traced and logged if asked."""

import logging
from time import perf_counter, time
from typing import Self

from grpc import StatusCode

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.gateway.recent import RECENT_CALLS, EndedCall
from par_supervisor.workers.worker import Worker
from par_wire.call_pools import error_text
from par_wire.counters import CALLER_LEFT, status_after
from par_wire.http.messages import ClientGone

# Stands for the export in a request to the agent's own app or gRPC service.
OWN_ROUTE = ""
# The ending of a call to an agent's own gRPC service counts as the nearest HTTP status.
_STATUSES = {
    StatusCode.OK: 200,
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ABORTED: 409,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.CANCELLED: CALLER_LEFT,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
# A servicer context gives its code back as a number.
_BY_NUMBER = {code.value[0]: status for code, status in _STATUSES.items()}
log = logging.getLogger("par.calls")


class ObservedCall:
    """Put it around a call to a declared export. Set `status` for a failure that isn't raised."""

    __slots__ = (
        "_started",
        "agent",
        "error",
        "export",
        "principal",
        "request_id",
        "route",
        "span",
        "status",
        "worker",
    )

    def __init__(
        self,
        agent: ManagedAgent,
        export: str,
        route: str,
        request_id: str,
        traceparent: str | bytes | None = None,
        principal: str | None = None,
    ) -> None:
        self.agent = agent
        self.principal = principal
        self.error: BaseException | None = None  # The cause of a failure that isn't raised.
        self.export = export
        self.route = route
        self.request_id = request_id
        self.status = 200
        self.worker: Worker | None = None
        tracer = agent.shared.tracer
        self.span = tracer and tracer.begin(agent.name, export, route, request_id, traceparent)
        self._started = perf_counter()

    @property
    def trace(self) -> str | None:
        """The traceparent with which the worker continues the trace."""
        return self.span.traceparent if self.span else None

    def note_grpc_code(self, code: StatusCode | int) -> None:
        self.status = _BY_NUMBER.get(code.value[0] if isinstance(code, StatusCode) else code, 500)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        seconds = perf_counter() - self._started
        if error is not None:
            self.status = CALLER_LEFT if isinstance(error, ClientGone) else status_after(error)
        self.agent.tallies[self.export, self.route].add(self.status, seconds)
        if self.agent.watch.comparison and self.worker:
            self.agent.watch.count(self.worker, [(self.status, 1)], seconds)
        if self.span:
            self.span.end(self.status)
        if log.isEnabledFor(logging.DEBUG):
            self._log(seconds)
        if RECENT_CALLS.on and RECENT_CALLS.admits(self.agent.name, self.status, seconds):
            # Read again, in this order, so that the record encloses the calls beneath it.
            now, seconds = time(), perf_counter() - self._started
            where = self.request_id, self.agent.name, self.export, self.route
            ending = self.status, error_text(error or self.error), now - seconds, seconds
            RECENT_CALLS.waiting.append(EndedCall(*where, None, self.principal, *ending))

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
