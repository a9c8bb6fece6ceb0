"""All agents, and the operations on them. An operation finishes even if its client leaves."""

import asyncio
import contextlib
import hmac
import logging
import secrets
import sqlite3
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from par_supervisor.agents.agent import Facilities, ManagedAgent, Progress
from par_supervisor.agents.services import WorkerServices
from par_supervisor.agents.states import State
from par_supervisor.data_folder import DataFolder, remove_tree
from par_supervisor.errors import storage_failure, unknown_agent
from par_supervisor.packages.shelf import PackageShelf
from par_supervisor.processes.launcher import Launcher
from par_supervisor.processes.logs import AgentLog
from par_supervisor.processes.worker import WorkerProcess
from par_supervisor.settings import Settings
from par_supervisor.store.agents import AgentRecord, AgentStore, Package
from par_supervisor.tasks import Tasks
from par_supervisor.usage import UsageLedger
from par_worker.errors import AgentError
from par_worker.link import Handler

log = logging.getLogger("par")


def _quietly(step: str) -> None:
    """Progress that nobody watches. The agent's log has it anyway."""


class Fleet:
    def __init__(
        self,
        settings: Settings,
        data: DataFolder,
        store: AgentStore,
        ledger: UsageLedger,
        shelf: PackageShelf,
        launcher: Launcher,
    ) -> None:
        self.agents: dict[str, ManagedAgent] = {}
        self.store = store
        self.ledger = ledger
        self.operations_under_way = 0
        # Each is called after an agent's state, record or workers change, and after its removal.
        self.listeners: list[Callable[[ManagedAgent], None]] = []
        # What else a worker may ask over its link. Each is given the worker, then the parameters.
        self.worker_requests: dict[str, Handler] = {}
        self._settings = settings
        self._data = data
        self._shelf = shelf
        self._tasks = Tasks()
        self._master_key = secrets.token_bytes(32)
        self._closing = False
        self._shared = Facilities(
            settings, store, launcher, self._tasks, self._services, self._changed
        )

    def get(self, name: str) -> ManagedAgent:
        try:
            return self.agents[name]
        except KeyError:
            raise unknown_agent(name) from None

    def restore(self, bundled: Collection[str]) -> None:
        """Bring back the stored agents. A shipped one that isn't selected keeps only its record."""
        for record in self.store.agents():
            if not record.bundled or record.name in bundled:
                self._add(record).resume()

    @contextlib.contextmanager
    def operation(self) -> Iterator[None]:
        """While one is under way, no package or environment is collected."""
        self.operations_under_way += 1
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            raise storage_failure(error) from error
        finally:
            self.operations_under_way -= 1

    def deploy(self, archive: Path, progress: Progress = _quietly) -> asyncio.Task[ManagedAgent]:
        """Take over an archive in the data folder's `tmp`. Await the result with `outcome`."""

        async def deploy() -> ManagedAgent:
            with self.operation():
                package = await self._shelf.add(archive)
                return await self._install(self._agent_for(package), package, progress)

        return self._tasks.start(deploy())

    async def outcome(self, operation: asyncio.Task[ManagedAgent]) -> ManagedAgent:
        if self._closing:
            operation.cancel()
        await asyncio.wait([operation])
        if operation.cancelled():
            raise AgentError("unavailable", "The supervisor is shutting down.", 503)
        return operation.result()

    def offer(self, package: Package, *, bundled: bool = False) -> asyncio.Task[None]:
        """Deploy it unless it was offered before, so that a rollback or a stop isn't undone."""
        agent = self._agent_for(package, bundled)

        async def consider() -> None:
            record = agent.record
            is_new = record.offered_digest != package.digest or record.package.exports is None
            if is_new and (record.bundled or not bundled):
                try:
                    await self._install(agent, package, _quietly, offered=True, bundled=bundled)
                except AgentError as error:
                    log.error("%s did not deploy. %s", agent.name, error.message)

        return self._tasks.start(consider())

    async def start(self, name: str) -> ManagedAgent:
        async def start(agent: ManagedAgent) -> None:
            if agent.state is not State.RUNNING:
                await self._start_anew(agent)

        return await self._operate(self.get(name), start)

    async def restart(self, name: str) -> ManagedAgent:
        return await self._operate(self.get(name), self._start_anew)

    async def stop(self, name: str) -> ManagedAgent:
        async def stop(agent: ManagedAgent) -> None:
            agent.save(replace(agent.record, stopped=True))
            agent.log.note("Stopping")
            await agent.stop(self._settings.drain_timeout)

        return await self._operate(self.get(name), stop)

    async def rollback(self, name: str) -> ManagedAgent:
        async def rollback(agent: ManagedAgent) -> None:
            previous = self.store.package(agent.record.previous_digest or "")
            if previous is None:
                message = f"{name} has no earlier version. Deploy the package that you want."
                raise AgentError("no_previous_version", message, 409)
            await agent.roll(_succeeding(agent.record, previous), _quietly)

        return await self._operate(self.get(name), rollback)

    async def configure(self, name: str, changes: Mapping[str, str | None]) -> ManagedAgent:
        """Set overrides, or unset those given as None, with all that lies beneath them."""

        async def configure(agent: ManagedAgent) -> None:
            overrides = dict(agent.record.overrides)
            for key, value in changes.items():
                beneath = [old for old in overrides if f"{old}.".startswith(f"{key}.")]
                if value is None and not beneath:
                    message = f"{key} is not overridden. See: par-supervisor config show {name}"
                    raise AgentError("invalid_config", message, 422)
                overrides = {old: text for old, text in overrides.items() if old not in beneath}
                if value is not None:
                    overrides[key] = value
            await self._apply(agent, replace(agent.record, overrides=overrides))

        return await self._operate(self.get(name), configure)

    async def change_secret(self, name: str, key: str, value: str | None) -> None:
        async def change(agent: ManagedAgent) -> None:
            before = self.store.secrets(name).get(key)
            self.store.set_secret(name, key, value)
            try:
                await self._apply(agent, agent.record)
            except AgentError:
                self.store.set_secret(name, key, before)
                raise

        if name in self.agents:
            await self._operate(self.agents[name], change)
        else:
            self.store.set_secret(name, key, value)

    async def remove(self, name: str, *, purge: bool) -> None:
        async def remove(agent: ManagedAgent) -> None:
            self.store.delete(name)
            await agent.stop(self._settings.drain_timeout)
            del self.agents[name]
            self.ledger.forget(name)
            agent.log.delete()
            if purge and (workspace := self._data.workspaces / name).exists():
                await asyncio.to_thread(remove_tree, workspace.rename(self._data.scratch_path()))
            self._changed(agent)

        await self._operate(self.get(name), remove)

    async def close(self, seconds: float) -> None:
        self._closing = True
        await self._tasks.close()
        await asyncio.gather(*(agent.stop(seconds) for agent in self.agents.values()))

    def _add(self, record: AgentRecord) -> ManagedAgent:
        agent_log = AgentLog(self._data.logs, record.name, self._settings.max_log)
        ticket_key = hmac.digest(self._master_key, record.name.encode(), "sha256").hex()
        agent = self.agents[record.name] = ManagedAgent(record, agent_log, ticket_key, self._shared)
        return agent

    def _agent_for(self, package: Package, bundled: bool = False) -> ManagedAgent:
        name = package.manifest.name
        return self.agents.get(name) or self._add(AgentRecord(package, bundled=bundled))

    async def _install(
        self,
        agent: ManagedAgent,
        package: Package,
        progress: Progress,
        *,
        offered: bool = False,
        bundled: bool = False,
    ) -> ManagedAgent:
        async def install(agent: ManagedAgent) -> None:
            record = replace(_succeeding(agent.record, package), bundled=bundled)
            if offered:
                record = replace(
                    record, offered_digest=package.digest, stopped=agent.record.stopped
                )
            if record.stopped:
                agent.save(record)
                return
            try:
                await agent.roll(record, progress)
            except AgentError:
                # With nothing better to keep, keep this: a secret or a setting may mend it.
                if agent.record.package.exports is None:
                    agent.save(record)
                raise
            log.info("%s %s is running", agent.name, package.manifest.version)

        return await self._operate(agent, install)

    async def _start_anew(self, agent: ManagedAgent) -> None:
        if agent.record.stopped:
            agent.save(replace(agent.record, stopped=False))
        await agent.roll(agent.record, _quietly)

    async def _apply(self, agent: ManagedAgent, record: AgentRecord) -> None:
        """A change that breaks a working agent is refused. One that isn't serving takes any."""
        if agent.state in (State.STOPPED, State.FAILED):
            agent.save(record)
            if agent.state is State.FAILED:
                with contextlib.suppress(AgentError):  # Its status says what is still wrong.
                    await agent.roll(record, _quietly)
        else:
            await agent.roll(record, _quietly)

    async def _operate(
        self, agent: ManagedAgent, action: Callable[[ManagedAgent], Awaitable[None]]
    ) -> ManagedAgent:
        async def in_turn() -> ManagedAgent:
            with self.operation():
                async with agent.lock:
                    if self.agents.get(agent.name) is not agent:
                        raise AgentError(
                            "conflict", f"{agent.name} was just removed. Try again.", 409
                        )
                    await action(agent)
            return agent

        return await self.outcome(self._tasks.start(in_turn()))

    def _services(self, worker: WorkerProcess) -> Mapping[str, Handler]:
        added = {name: partial(serve, worker) for name, serve in self.worker_requests.items()}
        return {**added, **WorkerServices(self.get, self.ledger, self._settings, worker).handlers()}

    def _changed(self, agent: ManagedAgent) -> None:
        for listener in self.listeners:
            listener(agent)


def _succeeding(record: AgentRecord, package: Package) -> AgentRecord:
    """Only a different package that has really run is worth rolling back to."""
    old = record.package
    worth_keeping = old.exports is not None and old.digest != package.digest
    previous = old.digest if worth_keeping else record.previous_digest
    return replace(record, package=package, previous_digest=previous, stopped=False)
