"""Begins and promotes canaries, and ends the rollouts that failed. The agent's lock is held."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from par_supervisor.agents.agent import ManagedAgent, Progress
from par_supervisor.agents.changes import changed_overrides, end_withdrawn_access, roll_back
from par_supervisor.agents.states import State
from par_supervisor.packages.store import PackageStore
from par_supervisor.store.agents import Package
from par_supervisor.store.audit import PAR, Action
from par_supervisor.store.revision import configured
from par_supervisor.store.rollouts import Rollout
from par_wire.errors import AgentError


def nothing_to_compare(name: str) -> AgentError:
    message = f"{name} has no version that serves, so it can have no canary. Deploy without one."
    return AgentError("no_baseline", message, 409)


async def deploy(
    agent: ManagedAgent,
    package: Package,
    changes: Mapping[str, str],
    percent: int,
    progress: Progress,
) -> None:
    """It takes the place of an earlier canary. The same one again keeps its workers."""
    record, present = agent.record, agent.canary
    if agent.state in (State.STOPPED, State.FAILED) or record.package.exports is None:
        raise nothing_to_compare(agent.name)
    if package.digest == record.package.digest:
        message = f"{agent.name} serves this package already. A canary must be another one."
        raise AgentError("same_package", message, 409)
    overrides = record.overrides
    if again := present is not None and present.package.digest == package.digest:
        assert record.rollout is not None
        overrides = record.rollout.overrides
    wanted = changed_overrides(agent.name, overrides, changes)
    rollout = Rollout(time.time(), package.digest, percent, wanted)
    if again and wanted == overrides:
        await agent.reroute(replace(record, rollout=rollout))
    else:
        configured(package.manifest, wanted)
        record = replace(record, rollout=rollout, canary=package, verdict=None)
        await agent.roll(record, progress, new_canary=True)
    agent.log.note(f"The canary {package.manifest.version} takes {percent}% of the calls")
    await end_withdrawn_access(agent)


async def promote(agent: ManagedAgent) -> None:
    """The canary's workers take every call. One commit makes it so."""
    record = agent.record
    if not (agent.canary and record.rollout and record.canary):
        cause = (
            agent.watch.verdict
            or record.verdict
            or "Start one with: par-supervisor deploy PACKAGE --canary 10"
        )
        raise AgentError("no_canary", f"{agent.name} has no canary. {cause}", 409)
    promoted = replace(
        record.without_rollout(),
        package=record.canary,
        previous_digest=record.package.digest,
        overrides=record.rollout.overrides,
        bundled=False,
    )
    await agent.reroute(promoted)
    agent.log.note(f"Promoted the canary {record.canary.manifest.version}")
    if agent.state is State.FAILED:
        await agent.roll(promoted)
    await end_withdrawn_access(agent)


def undoing(
    agent: ManagedAgent, packages: PackageStore
) -> tuple[Callable[[ManagedAgent], Awaitable[None]], Action]:
    """The operation that carries out the verdict just given, and its entry in the audit trail."""
    comparison = agent.watch.comparison
    assert comparison is not None

    async def undo(agent: ManagedAgent) -> None:
        if agent.watch.comparison is not comparison:  # An operator has ended that rollout.
            return
        try:
            await roll_back(agent, packages, comparison.verdict)
        except AgentError as error:
            agent.failures.note(error, f"{comparison.verdict} But that could not be completed. ")
            raise

    kind = "canary.drop" if comparison.rollout.canary else "rollback"
    # Only its first sentence: the rest may quote the agent, and so hold a secret.
    reason = (comparison.verdict or "").partition(". ")[0]
    return undo, Action(PAR, kind, agent.name, {"reason": reason}, always=False)
