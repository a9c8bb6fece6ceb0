"""All agents. Operations on one take turns, and operations on different ones don't wait.

Each operation takes `by`, the principal that asked for it, and leaves an event in the audit trail.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from par_supervisor.agents import canaries, changes, removal
from par_supervisor.agents.agent import ManagedAgent, Progress, quietly
from par_supervisor.agents.facilities import Facilities
from par_supervisor.agents.operations import Operations, outcome
from par_supervisor.agents.preconditions import check_expected
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import unknown_agent
from par_supervisor.core.settings import Settings
from par_supervisor.core.tasks import Tasks
from par_supervisor.packages.store import PackageStore
from par_supervisor.store.agents import AgentRecord, AgentStore, Package
from par_supervisor.store.audit import PAR, Action, shown_config
from par_supervisor.store.revision import configured, granted
from par_supervisor.workers.launcher import Launcher
from par_supervisor.workers.logs import AgentLog
from par_supervisor.workers.mounts import resolve_mounts
from par_supervisor.workers.reasons import Reason
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError
from par_wire.messages import Message
from par_wire.models.ledger import Ledger

M = TypeVar("M", bound=Message[Any])
Change = Callable[[ManagedAgent], Awaitable[None]]
log = logging.getLogger("par")


class Fleet:
    def __init__(
        self,
        settings: Settings,
        data: DataFolder,
        store: AgentStore,
        ledger: Ledger,
        packages: PackageStore,
        launcher: Launcher,
    ) -> None:
        self.agents: dict[str, ManagedAgent] = {}
        self.settings = settings
        self.data = data
        self.packages = packages
        self.store = store
        self.ledger = ledger
        self.operations = Operations()
        # Each is called after an agent's state, record or workers change, and after its removal.
        self.listeners: list[Callable[[ManagedAgent], None]] = []
        # Each is awaited when an operation may have taken a right away, before that one ends.
        self.rights_listeners: list[Callable[[], Awaitable[None]]] = []
        # See auth/delegation.py. Raises unless the principal may do this, with this package, now.
        self.authorize: Callable[[Action, Package | None], None]
        self._tasks = Tasks()
        self.shared = Facilities(settings, store, launcher, self._tasks, self._changed, self._undo)

    def answer(self, kind: type[M], handler: Callable[[Worker, M], Awaitable[Any]]) -> None:
        """Answer this message from workers. Each has one owner, known before any agent starts."""
        assert kind not in self.shared.launcher.handlers and not self.agents
        self.shared.launcher.handlers[kind] = handler

    def get(self, name: str) -> ManagedAgent:
        if name not in self.agents:
            raise unknown_agent(name)
        return self.agents[name]

    def by_name(self) -> Iterator[ManagedAgent]:
        """Safe to pause in: an agent that is removed meanwhile is left out."""
        return filter(None, map(self.agents.get, sorted(self.agents)))

    def restore(self, bundled: Collection[str]) -> None:
        """Bring back the stored agents. A shipped one that isn't selected keeps only its record."""
        for record in self.store.agents():
            if not record.bundled or record.name in bundled:
                self._add(record).resume()

    def deploy(
        self,
        archive: Path,
        overrides: Mapping[str, str],
        progress: Progress = quietly,
        *,
        by: str,
        canary: int | None = None,
    ) -> asyncio.Task[ManagedAgent]:
        """Take over an archive in the data folder's `tmp`. Await the result with `outcome`.

        With `canary`, it takes only that percentage of the calls.
        """

        async def deploy() -> ManagedAgent:
            package = await self.packages.add(archive)
            change = partial(changes.deploy, package=package, changes=overrides, progress=progress)
            action = _deploying(package, by)
            if overrides:
                action.details["set"] = shown_config(overrides)
            # Checked first too, so that a refusal or a mistake leaves no new agent behind.
            async with self.store.audit.performing(replace(action, always=False)):
                self.authorize(action, package)
            configured(package.manifest, overrides)
            resolve_mounts(granted(overrides).mounts, self.data, self.settings)
            if canary:
                if package.manifest.name not in self.agents:
                    raise canaries.nothing_to_compare(package.manifest.name)
                change = partial(canaries.deploy, **change.keywords, percent=canary)
                action.details["canary"] = canary
            return await self._in_turn(self._agent_for(package), change, action, package)

        return self.operations.start(deploy)

    def offer(
        self, package: Package, *, bundled: bool = False, after: Collection[asyncio.Task[None]] = ()
    ) -> asyncio.Task[None]:
        """For what `--packages` and `--bundled` name. A failure is logged.

        The agent is listed at once, but is not installed until the tasks in `after` have ended.
        """
        agent = self._agent_for(package, bundled)
        change = partial(changes.offer, package=package, bundled=bundled, after=after)
        action = replace(_deploying(package, PAR), always=False)
        action.details["source"] = "--bundled" if bundled else "--packages"
        operation = self._begin(agent, change, action)

        async def report() -> None:
            try:
                await outcome(operation)
            except AgentError as error:
                if not operation.cancelled():
                    log.error("%s did not deploy. %s", agent.name, error.message)

        return self._tasks.start(report())

    async def start(self, name: str, *, by: str) -> ManagedAgent:
        return await self._operate(name, changes.start, Action(by, "start", name))

    async def restart(self, name: str, *, by: str) -> ManagedAgent:
        return await self._operate(name, changes.restart, Action(by, "restart", name))

    async def stop(self, name: str, *, by: str) -> ManagedAgent:
        return await self._operate(name, changes.stop, Action(by, "stop", name))

    async def rollback(self, name: str, *, by: str) -> ManagedAgent:
        change = partial(changes.roll_back, packages=self.packages)
        return await self._operate(name, change, Action(by, "rollback", name))

    async def promote(self, name: str, *, by: str) -> ManagedAgent:
        return await self._operate(name, canaries.promote, Action(by, "promote", name))

    async def configure(
        self, name: str, overrides: Mapping[str, str | None], *, by: str
    ) -> ManagedAgent:
        action = Action(by, "config", name, {"set": shown_config(overrides)})
        return await self._operate(name, partial(changes.configure, changes=overrides), action)

    async def change(self, package: Package, change: Change, action: Action) -> ManagedAgent:
        """Make any change to the package's agent, which is added if it is new."""
        return await outcome(self._begin(self._agent_for(package), change, action))

    async def change_secret(self, name: str, key: str, value: str | None, *, by: str) -> None:
        action = Action(by, "secret.remove" if value is None else "secret.set", name, {"key": key})
        if name in self.agents:
            await self._operate(name, partial(changes.change_secret, key=key, value=value), action)
        else:
            async with self.store.audit.performing(action):
                await self.store.set_secret(name, key, value)

    async def remove(self, name: str, *, purge: bool, by: str) -> None:
        async def remove(agent: ManagedAgent) -> None:
            await removal.remove(agent, self.data, purge=purge)
            del self.agents[name]
            self._changed(agent)

        await self._operate(name, remove, Action(by, "remove", name, {"purge": purge}))

    async def close(self, seconds: float) -> None:
        await self.operations.close()
        await self._tasks.close()
        await asyncio.gather(*(agent.watch.save() for agent in self.agents.values()))
        await asyncio.gather(
            *(agent.stop(seconds, Reason.SHUTDOWN) for agent in self.agents.values())
        )

    def _add(self, record: AgentRecord) -> ManagedAgent:
        if pod := self.settings.pod:  # There, the Agent resource decides.
            record = replace(record, overrides=pod.overrides)
        agent_log = AgentLog(self.data.logs, record.name, self.settings.max_log)
        agent = self.agents[record.name] = ManagedAgent(record, agent_log, self.shared)
        agent.failures.listeners.append(partial(self.store.failures.add, record.name))
        return agent

    def _agent_for(self, package: Package, bundled: bool = False) -> ManagedAgent:
        name = package.manifest.name
        return self.agents.get(name) or self._add(AgentRecord(package, bundled=bundled))

    async def _operate(self, name: str, change: Change, action: Action) -> ManagedAgent:
        return await outcome(self._begin(self.get(name), change, action))

    def _begin(
        self, agent: ManagedAgent, change: Change, action: Action
    ) -> asyncio.Task[ManagedAgent]:
        return self.operations.start(partial(self._in_turn, agent, change, action))

    async def _in_turn(
        self, agent: ManagedAgent, change: Change, action: Action, package: Package | None = None
    ) -> ManagedAgent:
        async with agent.lock, self.store.audit.performing(action):
            if self.agents.get(agent.name) is not agent:
                raise AgentError("conflict", f"{agent.name} was just removed. Try again.", 409)
            self.authorize(action, package)
            check_expected(agent.record)
            before = agent.rights
            try:
                await change(agent)
            finally:
                if agent.rights != before or agent.name not in self.agents:
                    for listener in self.rights_listeners:
                        await listener()
        return agent

    def _undo(self, agent: ManagedAgent) -> None:
        self._begin(agent, *canaries.undoing(agent, self.packages))

    def _changed(self, agent: ManagedAgent) -> None:
        for listener in self.listeners:
            listener(agent)


def _deploying(package: Package, by: str) -> Action:
    manifest = package.manifest
    details = {"version": manifest.version, "digest": package.digest}
    return Action(by, "deploy", manifest.name, details)
