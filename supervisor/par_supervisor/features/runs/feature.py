"""Plugs runs, schedules and topics into the supervisor."""

import asyncio
from functools import partial

from par_supervisor.api.host import Host
from par_supervisor.core.tasks import Tasks
from par_supervisor.features.runs import api
from par_supervisor.features.runs.cycles import Cycles
from par_supervisor.features.runs.dispatcher import Dispatcher
from par_supervisor.features.runs.journal import RETRY_AFTER, Journal
from par_supervisor.features.runs.metering import record_usage
from par_supervisor.features.runs.queries import Queries
from par_supervisor.features.runs.reports import Reports
from par_supervisor.features.runs.retention import Retention
from par_supervisor.features.runs.scheduler import Scheduler
from par_supervisor.features.runs.service import Runs
from par_supervisor.features.runs.topics import Topics


async def attach(host: Host) -> None:
    parts, settings, fleet = host.parts, host.parts.settings, host.parts.fleet
    journal = Journal(parts.writer, settings.max_run_events)
    queries, policy = Queries(parts.db), parts.access.policy
    dispatcher = Dispatcher(fleet, parts.access, journal, queries, settings)
    runs = host.api.state.runs = Runs(fleet, policy, journal, queries, settings)
    topics = host.api.state.topics = Topics(fleet, policy, runs, settings)
    host.api.include_router(api.router)
    fleet.worker_requests |= Reports(dispatcher.by_key, journal, queries).handlers()
    fleet.worker_requests["usage"] = partial(record_usage, fleet, parts.writer)
    fleet.worker_requests["publish"] = topics.publish_for_worker
    cycles = Cycles(runs, journal, queries, fleet.ledger)
    scheduler = Scheduler(fleet, journal, queries, cycles, settings)
    parts.status.outlook = scheduler.outlook
    tasks = Tasks()

    async def start() -> None:
        await dispatcher.start()
        if not (settings.pod and settings.pod.replica):  # Another pod keeps its schedules.
            scheduler.start()
        tasks.start(Retention(journal, settings).run())

    async def end_following() -> None:
        await dispatcher.settled()
        runs.end_following()

    async def stop() -> None:
        dispatcher.stop()
        await tasks.close()
        await scheduler.close()
        tasks.start(end_following())

    for close in (tasks.close, dispatcher.close):
        host.after_drain.push_async_callback(close)
    host.before_drain.push_async_callback(stop)
    # On a full disk this waits for room, and direct calls are served meanwhile.
    await asyncio.wait([tasks.start(start())], timeout=RETRY_AFTER)
