"""Plugs metrics and traces into the supervisor."""

from functools import partial

from par_supervisor.features import Host
from par_supervisor.observability import api
from par_supervisor.observability.reports import take_report


async def attach(host: Host) -> None:
    fleet = host.parts.fleet
    fleet.worker_requests["observed"] = partial(take_report, fleet)
    host.api.include_router(api.router)
