"""Compares an agent with what a fleet file wants, and makes up the difference in one change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from par_supervisor.agents import changes
from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.states import State
from par_supervisor.core.errors import StartFailed
from par_supervisor.store.agents import AgentRecord, Package
from par_supervisor.store.audit import Action, shown_config
from par_supervisor.store.revision import Revision, granted
from par_supervisor.workers.mounts import resolve_mounts
from par_supervisor.workers.reasons import Reason
from par_supervisor.workers.variables import check_variables
from par_wire.errors import AgentError


@dataclass(frozen=True, repr=False)
class Wanted:
    package: Package
    overrides: Mapping[str, str]
    # All of its secrets, with None for one that keeps its value. If None, they all stay.
    secrets: Mapping[str, str | None] | None = None
    applied_by: str | None = None
    offered: bool = False  # Whether `--packages` will name this package at the next start.


@dataclass(frozen=True, repr=False)
class Plan:
    record: AgentRecord
    revision: Revision
    # One line for each difference. None holds a secret's value.
    changes: list[str]
    notes: list[str]


def plan(fleet: Fleet, wanted: Wanted) -> Plan:
    """Changes nothing. Raises whatever can be known to fail before a worker is started."""
    name = wanted.package.manifest.name
    agent, stored = fleet.agents.get(name), fleet.store.secrets(name)
    old = agent.record if agent else None
    record = _record(old, wanted)
    revision = Revision.of(record, _secrets(fleet, name, stored, wanted.secrets))
    resolve_mounts(revision.grants.mounts, fleet.data, fleet.settings)
    try:
        check_variables(revision, fleet.settings)
    except StartFailed as error:
        message = f"{error.message.partition(' Store each')[0]} List it under `secrets`."
        raise AgentError("missing_secret", message, 422) from None
    found = [*_record_changes(old, record), *_secret_changes(stored, revision.secrets)]
    notes = []
    if old and old.canary:
        canary = f"{name} has the canary {old.canary.manifest.version} under way."
        if found:
            message = f"{canary} First run: par-supervisor promote {name} (or rollback)"
            raise AgentError("canary_under_way", message, 409)
        notes.append(canary)
    if old and old.verdict and old.package.digest != record.package.digest:
        notes.append(old.verdict)
    if record.stopped:
        notes.append(f"It stays stopped until: par-supervisor start {name}")
    elif agent and agent.state is State.FAILED:
        found.append("start it again, as it has failed")
    return Plan(record, revision, found, notes)


async def apply(fleet: Fleet, wanted: Wanted, *, by: str) -> None:
    """Its package, overrides and secrets are stored in one commit, once its new workers serve."""
    action = Action(by, "apply", wanted.package.manifest.name, always=False)

    async def change(agent: ManagedAgent) -> None:
        # Planned again, now that no other operation can come between.
        planned = plan(fleet, wanted)
        record, kept = planned.record, planned.revision.secrets
        secrets = None if wanted.secrets is None else kept
        action.details |= {"file": wanted.applied_by, "changes": lines or planned.changes}
        is_serving = record.package.exports is not None and agent.state is not State.FAILED
        if record.stopped or (is_serving and planned.revision == agent.revision):
            if planned.changes:
                await agent.save(record, secrets)
            return
        await changes.install(agent, record, secrets=secrets)
        await changes.end_withdrawn_access(agent)
        removed = Reason.SECRET_REMOVED
        await changes.end_old_workers(
            agent, lambda old: not old.secrets.keys() <= kept.keys(), removed
        )

    # A new agent is listed before its turn, and would then seem to have its package already.
    lines = None if action.agent in fleet.agents else plan(fleet, wanted).changes
    await fleet.change(wanted.package, change, action)


def _record(old: AgentRecord | None, wanted: Wanted) -> AgentRecord:
    record = old or AgentRecord(wanted.package)
    if record.package.digest != wanted.package.digest:
        record = replace(changes.succeeding(record, wanted.package), stopped=record.stopped)
    if wanted.applied_by:
        record = replace(record, applied_by=wanted.applied_by, bundled=False)
    if wanted.offered:
        record = replace(record, offered_digest=wanted.package.digest)
    if not (record.canary or granted(wanted.overrides).auto_rollback):
        record = replace(record, rollout=None)
    return replace(record, overrides=dict(wanted.overrides))


def _secrets(
    fleet: Fleet, name: str, stored: dict[str, str], wanted: Mapping[str, str | None] | None
) -> dict[str, str]:
    if wanted is None:
        return stored
    known = stored | {key: value for key, value in wanted.items() if value is not None}
    if missing := [key for key in wanted if key not in (*known, *fleet.settings.pass_env)]:
        message = (
            f"No value for {', '.join(missing)}. Put it in this command's environment, "
            f"or run: par-supervisor secret set {name} {missing[0]}"
        )
        raise AgentError("missing_secret", message, 422)
    return {key: known[key] for key in wanted if key in known}


def _record_changes(old: AgentRecord | None, new: AgentRecord) -> Iterator[str]:
    if old is None:
        yield f"package: {_shown(new.package)}"
    elif old.package.digest != new.package.digest:
        yield f"package: {_shown(old.package)} -> {_shown(new.package)}"
    before, after = old.overrides if old else {}, new.overrides
    shown_before, shown_after = shown_config(before), shown_config(after)
    for key in sorted({*before, *after}):
        if before.get(key) != after.get(key):
            was, will_be = shown_before.get(key, "(not set)"), shown_after.get(key, "(not set)")
            yield f"config {key}: {was} -> {will_be}"
    if old and old.applied_by != new.applied_by:
        origin = "shipped with PAR" if old.bundled else "deployed with no fleet file"
        yield f"take it over: it was {f'applied by {old.applied_by}' if old.applied_by else origin}"


def _secret_changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for key in sorted({*old, *new}):
        if old.get(key) != new.get(key):
            verb = "delete" if key not in new else "new value" if key in old else "set"
            yield f"secret {key}: {verb}"


def _shown(package: Package) -> str:
    return f"{package.manifest.version} ({package.digest.removeprefix('sha256:')[:12]})"
