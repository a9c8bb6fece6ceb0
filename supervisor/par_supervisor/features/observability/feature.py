"""Plugs metrics, history and traces into the supervisor."""

import asyncio
import logging
import os
from functools import partial
from typing import Any

from par_supervisor.api.host import Host
from par_supervisor.core.handover import Part
from par_supervisor.features.observability import api, history_api, requests_api
from par_supervisor.features.observability.metrics import FleetMetrics
from par_supervisor.features.observability.recorder import Recorder
from par_supervisor.features.observability.reports import receive_report
from par_supervisor.features.runs.queries import Queries
from par_supervisor.features.runs.service import Runs
from par_supervisor.gateway.recent import RECENT_CALLS, EndedCall
from par_wire.messages import Observed

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
log = logging.getLogger("par")


def attach(host: Host, runs: Runs) -> None:
    fleet = host.services.fleet
    metrics = host.api.state.metrics = FleetMetrics(fleet, Queries(host.services.db))
    runs.listeners.append(metrics.count_run)
    host.api.include_router(api.router)
    _attach_history(host)
    traces = None
    if exporters := _trace_exporters():
        try:
            from par_supervisor.features.observability.traces import Traces
        except ImportError as error:
            # The variables may be meant for other programs on the machine, so PAR still serves.
            log.warning("No traces are sent: %s. Run: pip install 'par-supervisor[otel]'", error)
        else:
            traces = fleet.shared.tracer = Traces(exporters)
            host.after_drain.push_async_callback(asyncio.to_thread, traces.close)
    fleet.answer(Observed, partial(receive_report, fleet, traces.export_spans if traces else None))


def _attach_history(host: Host) -> None:
    services = host.services
    host.api.include_router(history_api.router)
    host.api.include_router(requests_api.router)
    host.api.state.recorder = None
    if not services.settings.no_history:
        recorder = host.api.state.recorder = Recorder(services.fleet, services.writer)
        host.on_start.append(recorder.start)
        host.after_drain.push_async_callback(recorder.close)
        part = Part(flush=recorder.flush, report=_take_ended_calls, take_report=_add_ended_calls)
        host.handover.add("history", part)


def _take_ended_calls() -> list[dict[str, Any]]:
    """Those that an old supervisor finishes after a reload. Runs are the successor's."""
    ended = [
        it._asdict() for it in RECENT_CALLS.waiting if it.run or it.route not in ("run", "a2a")
    ]
    RECENT_CALLS.waiting.clear()
    RECENT_CALLS.next_turn()
    return ended


def _add_ended_calls(ended: list[dict[str, Any]]) -> None:
    for call in (EndedCall(**each) for each in ended):
        if RECENT_CALLS.admits(call.agent, call.status, call.seconds):
            RECENT_CALLS.waiting.append(call)


def _trace_exporters() -> list[str]:
    """The exporters that OTEL_* variables name. Unlike in OpenTelemetry, the default is none."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    default = "otlp" if any(map(os.environ.get, _ENDPOINTS)) else "none"
    names = (os.environ.get("OTEL_TRACES_EXPORTER") or default).split(",")
    return [name.strip() for name in names if name.strip() not in ("", "none")]
