"""What a worker may ask of the supervisor over its link. The link itself says who is asking."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from apkg_tools.manifest import ALL_AGENTS, Manifest
from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.errors import unknown_agent
from par_supervisor.processes.worker import WorkerProcess
from par_supervisor.settings import Settings
from par_supervisor.trial_names import is_trial
from par_worker.context import Caller
from par_worker.errors import AgentError
from par_worker.link import Handler


class WorkerServices:
    def __init__(
        self,
        find: Callable[[str], ManagedAgent],
        settings: Settings,
        worker: WorkerProcess,
    ) -> None:
        self._find = find
        self._settings = settings
        self._manifest = worker.revision.manifest
        self._worker = worker

    def handlers(self) -> Mapping[str, Handler]:
        return {"route": self._route}

    async def _route(self, agent: str, principal: str, slot: int | None) -> dict[str, Any]:
        """Sockets, and the ticket without which the callee refuses the call."""
        caller = self._manifest.name
        check_may_call(self._manifest, self._find(caller), agent, principal)
        if is_trial(agent):
            raise unknown_agent(agent)
        callee = self._find(agent)
        await callee.router.wait_for_worker(slot, time.monotonic() + self._settings.wait_timeout)
        affinity = callee.catalogue.affinity
        return {
            "ticket": callee.router.issue(Caller(caller, principal)),
            "sockets": callee.router.sockets_for(self._worker),
            "affinity": affinity and asdict(affinity),
        }


def check_may_call(manifest: Manifest, own: ManagedAgent, agent: str, principal: str) -> None:
    caller = manifest.name
    if agent not in manifest.calls and ALL_AGENTS not in manifest.calls:
        message = f"{caller} may not call {agent}. Add it to `calls` in {caller}'s agent.yaml."
        raise AgentError("call_not_allowed", message, 403)
    if principal not in own.router.principals:
        message = f"{caller} can't act for {principal}: its token is revoked, or never called."
        raise AgentError("call_not_allowed", message, 403)
