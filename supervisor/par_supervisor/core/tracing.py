"""What the call path needs of a tracer, so that it need not import OpenTelemetry."""

from collections.abc import Mapping
from typing import Protocol


class Span(Protocol):
    trace_id: str
    traceparent: str

    def end(self, status: int) -> None: ...


class Tracer(Protocol):
    def begin(
        self, agent: str, export: str, route: str, request_id: str, traceparent: str | bytes | None
    ) -> Span | None: ...

    def add_client_span(
        self,
        agent: str,
        version: str,
        name: str,
        parent: str | None,
        times: tuple[int, int],
        attributes: Mapping[str, str | float | None],
    ) -> None: ...
