"""What each operation does to one agent. The fleet calls these with the agent's lock held."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import astuple, replace

from par_supervisor.agents.agent import ManagedAgent, Progress, quietly
from par_supervisor.agents.states import State
from par_supervisor.packages.store import PackageStore
from par_supervisor.store.agents import AgentRecord, Package
from par_supervisor.store.revision import Revision, granted
from par_supervisor.store.rollouts import Rollout
from par_supervisor.store.writer import StorageFailed
from par_supervisor.workers.mounts import resolve_mounts
from par_supervisor.workers.reasons import Reason
from par_wire.errors import AgentError

_UNUSED_SECONDS = 1.0
log = logging.getLogger("par")


async def deploy(
    agent: ManagedAgent, package: Package, changes: Mapping[str, str], progress: Progress
) -> None:
    overrides = changed_overrides(agent.name, agent.record.overrides, changes)
    record = replace(succeeding(agent.record, package), bundled=False, overrides=overrides)
    await install(agent, record, progress)
    await end_withdrawn_access(agent)


async def offer(
    agent: ManagedAgent, package: Package, bundled: bool, after: Collection[asyncio.Task[None]]
) -> None:
    """Deploy it unless it was offered before, so that a rollback or a stop isn't undone."""
    old = agent.record
    offered_before = old.offered_digest == package.digest and old.package.exports is not None
    if offered_before or (bundled and not old.bundled):
        return
    record = replace(
        succeeding(old, package),
        bundled=bundled,
        offered_digest=package.digest,
        stopped=old.stopped,
    )
    if record.stopped:
        await agent.save(record)
    else:
        if after:
            await asyncio.wait(after)
        await install(agent, record)
        if bundled and agent.revision.idle_timeout:  # It was started only to learn its exports.
            agent.idle_after(_UNUSED_SECONDS)
        await end_withdrawn_access(agent)


async def start(agent: ManagedAgent) -> None:
    if agent.state is not State.RUNNING:
        await restart(agent)


async def restart(agent: ManagedAgent) -> None:
    if agent.record.stopped:
        await agent.save(replace(agent.record, stopped=False))
    await agent.roll(agent.record)


async def stop(agent: ManagedAgent) -> None:
    """It stops even if that can't be stored, as it may be what is filling the disk."""
    unstored = None
    try:
        await agent.save(replace(agent.record, stopped=True))
    except StorageFailed as error:
        unstored = error
    agent.log.note("Stopping")
    await agent.stop(agent.shared.settings.drain_timeout)
    if unstored:
        message = f"{agent.name} is stopped, but only until PAR restarts. {unstored.message}"
        raise AgentError(unstored.code, message, unstored.status)


async def roll_back(
    agent: ManagedAgent, packages: PackageStore, verdict: str | None = None
) -> None:
    """Drop the canary, or with none, return to the package before. `verdict` is PAR's reason."""
    if agent.failures.undone and not verdict:  # Or a moment's delay would undo a good version.
        agent.failures.undone = False
        message = (
            f"Nothing was changed: {agent.revision.manifest.version} serves already. To roll that "
            f"back too, run this again.\n{agent.record.verdict}"
        )
        raise AgentError("already_rolled_back", message, 409)
    if canary := agent.record.canary:
        await agent.reroute(replace(agent.record.without_rollout(), verdict=verdict))
        agent.log.note(f"Dropped the canary {canary.manifest.version}")
        if agent.state is State.FAILED:  # It may be the canary that did not start.
            await agent.roll(agent.record)
    else:
        await _return_to_previous(agent, packages, verdict)
    agent.failures.undone = verdict is not None
    await end_withdrawn_access(agent)


async def _return_to_previous(
    agent: ManagedAgent, packages: PackageStore, verdict: str | None
) -> None:
    previous = agent.shared.store.package(agent.record.previous_digest or "")
    if previous is None:
        message = f"{agent.name} has no earlier version. Deploy the package that you want."
        raise AgentError("no_previous_version", message, 409)
    if not agent.record.bundled:
        await packages.check_trust(previous.digest)
    await agent.roll(replace(succeeding(agent.record, previous), verdict=verdict))


async def configure(agent: ManagedAgent, changes: Mapping[str, str | None]) -> None:
    """Set overrides, or unset those given as None, with all that lies beneath them."""
    record, rollout = agent.record, agent.record.rollout
    either = {**record.overrides, **(rollout.overrides if rollout else {})}
    changed_overrides(agent.name, either, changes)  # What it unsets may be the canary's alone.
    overrides = changed_overrides(agent.name, record.overrides, changes, strict=False)
    if rollout and record.canary:
        its_own = changed_overrides(agent.name, rollout.overrides, changes, strict=False)
        record = replace(record, rollout=replace(rollout, overrides=its_own))
    elif not granted(overrides).auto_rollback:
        record = replace(record, rollout=None)
    if any(key.startswith("mounts") and text is not None for key, text in changes.items()):
        resolve_mounts(granted(overrides).mounts, agent.shared.launcher.data, agent.shared.settings)
    await _apply(agent, replace(record, overrides=overrides))
    await end_withdrawn_access(agent)


def changed_overrides(
    name: str, present: Mapping[str, str], changes: Mapping[str, str | None], *, strict: bool = True
) -> dict[str, str]:
    overrides = dict(present)
    for key, value in changes.items():
        beneath = [old for old in overrides if f"{old}.".startswith(f"{key}.")]
        if value is None and strict and not beneath:
            message = f"{key} is not overridden. See: par-supervisor config show {name}"
            raise AgentError("invalid_config", message, 422)
        overrides = {old: text for old, text in overrides.items() if old not in beneath}
        if value is not None:
            overrides[key] = value
    return overrides


async def end_withdrawn_access(agent: ManagedAgent) -> None:
    for worker in agent.retirement.workers:
        if worker.revision.reaches_more_than(newer := agent.governing(worker.revision)):
            agent.shared.launcher.networks.narrow(worker.network, newer)
    await end_old_workers(
        agent, lambda old: old.exceeds(agent.governing(old)), Reason.ACCESS_WITHDRAWN
    )


async def change_secret(agent: ManagedAgent, key: str, value: str | None) -> None:
    store = agent.shared.store
    before = store.secrets(agent.name).get(key)
    await store.set_secret(agent.name, key, value)
    try:
        await _apply(agent, agent.record)
    except BaseException:
        await store.set_secret(agent.name, key, before)
        raise
    if value is None:
        await end_old_workers(agent, lambda old: key in old.secrets, Reason.SECRET_REMOVED)


async def end_old_workers(
    agent: ManagedAgent, holds: Callable[[Revision], bool], reason: Reason
) -> None:
    """Stop those that hold what no process can be made to give up: a secret, or a folder."""
    holders = [worker for worker in agent.retirement.workers if holds(worker.revision)]
    agent.retirement.hasten(holders, agent.shared.settings.drain_timeout, reason)
    agent.shared.on_change(agent)
    await agent.retirement.gone(holders)


async def install(
    agent: ManagedAgent,
    record: AgentRecord,
    progress: Progress = quietly,
    secrets: Mapping[str, str] | None = None,
) -> None:
    try:
        await agent.roll(_guarded(agent, record), progress, secrets=secrets)
    except AgentError:
        # With nothing better to keep, keep this: a secret or a setting may mend it.
        if agent.record.package.exports is None:
            await agent.save(record, secrets)
        raise
    log.info("%s %s is running", agent.name, record.package.manifest.version)


async def _apply(agent: ManagedAgent, record: AgentRecord) -> None:
    """Refuse a change that breaks a working agent. A stopped or failed agent accepts any."""
    if agent.state in (State.STOPPED, State.FAILED):
        await agent.save(record)
        if agent.state is State.FAILED:
            with contextlib.suppress(AgentError):  # Its status says what is still wrong.
                await agent.roll(record)
    else:
        await agent.roll(record)


def _guarded(agent: ManagedAgent, record: AgentRecord) -> AgentRecord:
    """The record of an upgrade, with the watch that `auto_rollback` asks for."""
    old = agent.record
    if not granted(record.overrides).auto_rollback or agent.state is State.FAILED:
        return record
    if old.package.digest == record.package.digest:
        return record if old.canary else replace(record, rollout=old.rollout)
    if old.package.exports is None:
        return record
    return replace(record, rollout=Rollout(time.time(), baseline=astuple(agent.watch.baseline)))


def succeeding(record: AgentRecord, package: Package) -> AgentRecord:
    """The record with this package. The old one is kept for a rollback, if it has ever run."""
    old = record.package
    worth_keeping = old.exports is not None and old.digest != package.digest
    previous = old.digest if worth_keeping else record.previous_digest
    return replace(
        record.without_rollout(), package=package, previous_digest=previous, stopped=False
    )
