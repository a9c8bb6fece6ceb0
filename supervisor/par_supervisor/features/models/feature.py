"""Plugs the model gateway, budgets and usage into the supervisor."""

import asyncio
import time
from typing import Any

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.api.host import Host
from par_supervisor.core.handover import Part
from par_supervisor.core.movable_link import pause_all
from par_supervisor.core.tasks import Tasks
from par_supervisor.features.models import api
from par_supervisor.features.models.accounts import Accounts
from par_supervisor.features.models.gateway.messages import Recheck
from par_supervisor.features.models.process import GatewayProcess
from par_supervisor.features.models.requests import GatewayRequests, WorkerRequests
from par_supervisor.features.models.saving import Saver
from par_supervisor.features.models.warnings import model_warnings
from par_supervisor.features.runs.service import Runs
from par_wire.models.messages import Hold, Settle

_LAST_REPORTS = 2.0
_POLL = 0.01


def attach(host: Host, runs: Runs) -> None:
    services, fleet, tasks = host.services, host.services.fleet, Tasks()
    launcher = fleet.shared.launcher
    saver = host.api.state.model_saver = Saver(fleet.ledger, services.writer)
    accounts = Accounts(fleet, runs, saver)
    of_workers = WorkerRequests(accounts)
    fleet.answer(Hold, of_workers.hold)
    fleet.answer(Settle, of_workers.settle)
    gateway = GatewayProcess(
        services.reaper, lambda: GatewayRequests(accounts, fleet), launcher.code, tasks
    )

    def recheck(name: str) -> None:
        tasks.start(gateway.tell(Recheck(name)))

    def note_change(agent: ManagedAgent) -> None:
        if launcher.model_keys.has_any(agent.name):
            recheck(agent.name)
        if agent.name not in fleet.agents:
            saver.forget(agent.name)

    async def close() -> None:
        """The workers have ended, and the gateway is about to report their last requests."""
        give_up_at = time.monotonic() + _LAST_REPORTS
        while any(it.open.requests for it in gateway.running) and time.monotonic() < give_up_at:
            await asyncio.sleep(_POLL)
        await tasks.close()
        await saver.save()

    def load(saved: dict[str, Any]) -> None:
        accounts.load(saved["accounts"])
        of_workers.load(saved["workers"], launcher.workers)
        gateway.load(saved["gateway"])
        launcher.model_keys.connect(gateway.port, recheck)

    part = Part(
        pause=lambda paused: pause_all((it.link for it in gateway.running), paused),
        flush=saver.save,
        unsettled=lambda: None if gateway.is_settled() and saver.is_idle else "a model request",
        save=lambda: {
            "accounts": accounts.save(),
            "workers": of_workers.save(),
            "gateway": gateway.save(),
        },
        load=load,
        release=gateway.release,
    )
    host.handover.add("models", part)
    launcher.model_keys.connect(gateway.port, recheck)
    launcher.networks.services.append(lambda it: [gateway.port] if it.model == "gateway" else [])
    fleet.listeners.append(note_change)
    services.status.contributors.append(
        lambda agent, status: status.warnings.extend(model_warnings(agent, services.settings))
    )
    host.api.include_router(api.router)
    tasks.start(gateway.run())
    tasks.start(saver.run())
    host.after_drain.push_async_callback(close)
