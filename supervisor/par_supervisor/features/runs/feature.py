"""Plugs runs, schedules and topics into the supervisor."""

import asyncio
from dataclasses import replace
from functools import partial

from fastapi import Depends

from par_supervisor.api.host import Host
from par_supervisor.core.tasks import Tasks
from par_supervisor.features.runs import api
from par_supervisor.features.runs.direct import DirectCalls
from par_supervisor.features.runs.dispatcher import Dispatcher
from par_supervisor.features.runs.journal import RETRY_AFTER, Journal
from par_supervisor.features.runs.origins import check_origin
from par_supervisor.features.runs.queries import Queries
from par_supervisor.features.runs.reports import Reports
from par_supervisor.features.runs.retention import Retention
from par_supervisor.features.runs.scheduler import Scheduler
from par_supervisor.features.runs.service import Runs
from par_supervisor.features.runs.topics import publish_for_worker
from par_supervisor.features.runs.waits import Waker
from par_wire.messages import Publish, RunCall, RunFollow


def attach(host: Host) -> Runs:
    services, settings, fleet = host.services, host.services.settings, host.services.fleet
    journal = Journal(services.writer, settings.max_run_events)
    queries = Queries(services.db)
    dispatcher = Dispatcher(services, journal, queries)
    runs = host.api.state.runs = Runs(services, journal, queries)
    host.api.include_router(api.router, dependencies=[Depends(check_origin)])
    Reports(dispatcher, journal, queries).attach(fleet)
    fleet.answer(Publish, partial(publish_for_worker, services, runs))
    direct = DirectCalls(services, runs)
    fleet.shared.call_as_run = direct.for_client
    fleet.answer(RunCall, direct.for_agent)
    fleet.answer(RunFollow, direct.follow)
    scheduler = Scheduler(services, journal, runs)
    services.status.contributors.append(scheduler.add_to_status)
    tasks = Tasks()

    async def start() -> None:
        await dispatcher.start()
        if not (settings.pod and settings.pod.replica):  # Another pod keeps its schedules.
            scheduler.start()
        tasks.start(Retention(journal, settings).run())
        tasks.start(Waker(journal, queries).run())
        tasks.start(runs.callbacks.run())

    async def end_following() -> None:
        await dispatcher.settled()
        runs.end_following()

    async def stop() -> None:
        dispatcher.stop()
        await tasks.close()
        await scheduler.close()
        if not fleet.shared.launcher.released:  # After a reload, the runs go on.
            tasks.start(end_following())

    host.handover.add("runs", replace(dispatcher.part(), refresh=runs.wake_followers))
    for close in (tasks.close, dispatcher.close):
        host.after_drain.push_async_callback(close)
    host.before_drain.push_async_callback(stop)
    # On a full disk this waits for room, and direct calls are served meanwhile.
    host.on_start.append(lambda: asyncio.wait([tasks.start(start())], timeout=RETRY_AFTER))
    return runs
