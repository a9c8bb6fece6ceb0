"""OpenTelemetry: spans for the supervisor's calls, and the export of those that workers report.

Imported only when tracing is on.
"""

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from importlib.metadata import entry_points, version
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Span, SpanContext, SpanKind, Status, StatusCode, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from par_supervisor.core.errors import CannotServe
from par_supervisor.features.observability.reports import WorkerSpan

_SCOPE = InstrumentationScope("par", version("par-supervisor"))
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


class CallSpan:
    def __init__(self, span: Span) -> None:
        self._span = span
        ids = span.get_span_context()
        self.trace_id = f"{ids.trace_id:032x}"
        self.traceparent = f"00-{self.trace_id}-{ids.span_id:016x}-01"

    def end(self, status: int) -> None:
        self._span.set_attribute("par.status", status)
        if status >= 500:
            self._span.set_status(StatusCode.ERROR)
        self._span.end()


class Traces:
    def __init__(self, exporters: Iterable[str]) -> None:
        self._processors = [BatchSpanProcessor(_exporter(name)) for name in exporters]
        self._resource = Resource.create()
        if str(self._resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({SERVICE_NAME: "par-supervisor"}))
        # Not the global provider, or the A2A and MCP libraries would add spans of their insides.
        self._provider = TracerProvider(resource=self._resource, shutdown_on_exit=False)
        for processor in self._processors:
            self._provider.add_span_processor(processor)
        self._tracer = self._provider.get_tracer(_SCOPE.name, _SCOPE.version)
        self._propagator = TraceContextTextMapPropagator()

    def begin(
        self, agent: str, export: str, route: str, request_id: str, traceparent: str | bytes | None
    ) -> CallSpan | None:
        """Start a span for this call, or return None if the sampler leaves it out."""
        offered = traceparent.decode("latin-1") if isinstance(traceparent, bytes) else traceparent
        parent = self._propagator.extract({"traceparent": offered or ""}, Context())
        attributes = {
            "par.agent": agent,
            "par.export": export,
            "par.route": route,
            "par.request_id": request_id,
        }
        name = f"{agent}/{export}".removesuffix("/")
        span = self._tracer.start_span(name, parent, SpanKind.SERVER, attributes)
        return CallSpan(span) if span.get_span_context().trace_flags.sampled else None

    def add_client_span(
        self,
        agent: str,
        version: str,
        name: str,
        parent: str | None,
        times: tuple[int, int],
        attributes: Mapping[str, str | float | None],
    ) -> None:
        """Exports a request that an agent made. With no parent, it is a trace of its own."""
        start, end = times
        known = {key: value for key, value in attributes.items() if value is not None}
        if parent:
            facts: dict[str, Any] = {"name": name, "start": start, "end": end, "attributes": known}
            ended = WorkerSpan.model_construct(
                parent=parent, id=os.urandom(8).hex(), kind="client", **facts
            )
            self.export_spans(agent, version, [ended])
            return
        known["par.agent"] = agent
        span = self._tracer.start_span(name, Context(), SpanKind.CLIENT, known, start_time=start)
        if "error.type" in known:
            span.set_status(StatusCode.ERROR)
        span.end(end)

    def export_spans(self, agent: str, agent_version: str, spans: Iterable[WorkerSpan]) -> None:
        resource = _resource_of(self._resource, agent, agent_version)
        for span in spans:
            _, trace_id, parent_id, _ = span.parent.split("-")
            attributes = {key: value for key, value in span.attributes.items() if value is not None}
            ended = ReadableSpan(
                span.name,
                context=_span_context(trace_id, span.id),
                parent=_span_context(trace_id, parent_id),
                resource=resource,
                attributes=attributes | {"par.agent": agent},
                kind=SpanKind[span.kind.upper()],
                status=Status(StatusCode.ERROR if "error.type" in attributes else StatusCode.UNSET),
                start_time=span.start,
                end_time=span.end,
                instrumentation_scope=_SCOPE,
            )
            for processor in self._processors:
                processor.on_end(ended)

    def close(self) -> None:
        """Blocks until what is queued has been sent, or has timed out."""
        self._provider.shutdown()


@lru_cache(maxsize=1024)
def _resource_of(shared: Resource, agent: str, agent_version: str) -> Resource:
    return shared.merge(Resource({SERVICE_NAME: agent, SERVICE_VERSION: agent_version}))


def _span_context(trace_id: str, span_id: str) -> SpanContext:
    sampled = TraceFlags(TraceFlags.SAMPLED)
    return SpanContext(int(trace_id, 16), int(span_id, 16), is_remote=False, trace_flags=sampled)


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        protocol = (
            os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
            or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
            or "http/protobuf"
        )
        if protocol not in _OTLP_EXPORTERS:
            raise CannotServe(
                f"PAR can't send traces as {protocol!r}. "
                "Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf or grpc."
            )
        name = _OTLP_EXPORTERS[protocol]
    for point in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = point.load()()
        return exporter
    raise CannotServe(
        f"The trace exporter {name!r} is not installed. Install par-supervisor[otel], "
        "and set OTEL_TRACES_EXPORTER to otlp, console or none."
    )
