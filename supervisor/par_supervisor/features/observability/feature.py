"""Plugs metrics and traces into the supervisor."""

import asyncio
import logging
import os
from functools import partial

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.api.host import Host
from par_supervisor.features.observability import api
from par_supervisor.features.observability.metrics import FleetMetrics
from par_supervisor.features.observability.reports import receive_report
from par_supervisor.features.observability.totals import totals_of
from par_supervisor.features.runs.model import RunState
from par_supervisor.features.runs.queries import Queries
from par_supervisor.gateway.observed import ObservedCall

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
log = logging.getLogger("par")


async def attach_reports(host: Host) -> None:
    """Accept workers' reports. Attach it first: a worker keeps the requests known at its start."""
    host.parts.fleet.worker_requests["observed"] = partial(receive_report, host.parts.fleet)


async def attach(host: Host) -> None:
    fleet, runs = host.parts.fleet, host.api.state.runs

    def count_restarts(agent: ManagedAgent) -> None:
        totals_of(agent).restarts(agent)

    def count_run(name: str, state: RunState) -> None:
        if state.ended and name in fleet.agents:
            totals_of(fleet.agents[name]).runs[state] += 1

    fleet.listeners.append(count_restarts)
    runs.listeners.append(count_run)
    host.api.state.metrics = FleetMetrics(fleet, Queries(host.parts.db))
    host.api.include_router(api.router)
    if exporters := _trace_exporters():
        _start_tracing(host, exporters)


def _trace_exporters() -> list[str]:
    """The exporters that OTEL_* variables name. Unlike in OpenTelemetry, the default is none."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    default = "otlp" if any(map(os.environ.get, _ENDPOINTS)) else "none"
    names = (os.environ.get("OTEL_TRACES_EXPORTER") or default).split(",")
    return [name.strip() for name in names if name.strip() not in ("", "none")]


def _start_tracing(host: Host, exporters: list[str]) -> None:
    try:
        from par_supervisor.features.observability.traces import Traces
    except ImportError as error:
        # The variables may be meant for other programs on the machine, so PAR still serves.
        log.warning("No traces are sent: %s. Run: pip install 'par-supervisor[otel]'", error)
        return
    traces = ObservedCall.traces = Traces(exporters)
    host.after_drain.push_async_callback(asyncio.to_thread, traces.close)
