"""A worker's part of a trace.

The supervisor decides which calls are traced and exports their spans. So a worker imports no
OpenTelemetry, holds no collector's credential, and is traced even with `network: false`.
"""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any

from par_wire.call_pools import error_text
from par_wire.counters import status_after

if TYPE_CHECKING:
    from par_worker.context import Context


class Span:
    def __init__(
        self, ctx: Context, parent: str, name: str, kind: str, attributes: dict[str, Any]
    ) -> None:
        self.attributes = attributes | {"par.request_id": ctx.request_id}
        self._reporter = ctx.runtime.reporter
        self._id = os.urandom(8).hex()
        self._facts = {"parent": parent, "name": name, "kind": kind, "start": time.time_ns()}
        self.traceparent = f"{parent[:36]}{self._id}-01"

    def end(self, error: BaseException | None) -> None:
        """Only the kind of failure is kept, since a message may quote the input."""
        if error is not None and status_after(error) >= 500:
            self.attributes["error.type"] = getattr(error, "code", None) or type(error).__name__
        ending = {"id": self._id, "end": time.time_ns(), "attributes": self.attributes}
        self._reporter.add_span(self._facts | ending)


class ServedCall:
    """Counts a call that came to the worker's gRPC port, and traces it if its caller is traced."""

    __slots__ = ("_began_at", "_ctx", "_export", "_span", "_started")

    def __init__(self, ctx: Context, export: str) -> None:
        self._ctx = ctx
        self._export = export
        self._began_at = time.time()
        self._started = time.perf_counter()
        self._span = None
        if ctx.traceparent:
            about = {"par.export": export, "par.route": "agent", "par.caller": ctx.caller.agent}
            self._span = Span(ctx, ctx.traceparent, f"{ctx.agent.name}/{export}", "server", about)
            ctx.traceparent = self._span.traceparent

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        status = 200 if error is None else status_after(error)
        seconds = time.perf_counter() - self._started
        ctx, reporter = self._ctx, self._ctx.runtime.reporter
        reporter.add_call(self._export, status, seconds)
        if reporter.admits(status, seconds):
            whose = ctx.request_id, self._export, ctx.caller.agent, ctx.caller.principal
            reporter.add_ended(*whose, status, error_text(error), self._began_at, seconds)
        if self._span:
            self._span.attributes["par.status"] = status
            self._span.end(error)
