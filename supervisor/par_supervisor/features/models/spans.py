"""A model call as a span, with OpenTelemetry's GenAI attributes. It holds no prompt or reply."""

from urllib.parse import urlsplit

from par_supervisor.core.tracing import Tracer
from par_supervisor.features.models.records import ModelCall
from par_wire.models.messages import Origin


def export_span(tracer: Tracer, call: ModelCall, origin: Origin | None) -> None:
    """A request made with a worker's own key belongs to no call, and so begins a trace."""
    if origin and not origin.traceparent:
        return  # The sampler left its call out.
    provider = "anthropic" if call.endpoint.endswith("/messages") else "openai"
    attributes = {
        "gen_ai.operation.name": call.operation,
        "gen_ai.provider.name": provider if call.endpoint else None,
        "gen_ai.request.model": call.model,
        "gen_ai.usage.input_tokens": call.input_tokens,
        "gen_ai.usage.output_tokens": call.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": call.cached_tokens or None,
        "server.address": urlsplit(call.endpoint).hostname,
        "error.type": str(call.status) if call.status >= 400 else None,
        "par.request_id": call.request_id,
        "par.cost": call.cost,
    }
    times = int(call.started * 1e9), int((call.started + call.seconds) * 1e9)
    name, parent = f"{call.operation} {call.model}", origin.traceparent if origin else None
    tracer.add_client_span(call.agent, call.version, name, parent, times, attributes)
