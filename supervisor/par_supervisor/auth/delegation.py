"""Holds the operations of a --manage token to its own agents, and to what an admin last allowed."""

import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from par_supervisor.agents.fleet import Fleet
from par_supervisor.auth.allowance import adds_builds, excesses, harmless_variables
from par_supervisor.auth.policy import Policy
from par_supervisor.store.agents import AgentRecord, Package
from par_supervisor.store.allowances import forget_allowance, keep_allowance
from par_supervisor.store.audit import PAR, Action
from par_wire.errors import AgentError

_DELEGATED = ("deploy", "promote", "restart", "rollback")


class Delegation:
    def __init__(
        self, policy: Policy, fleet: Fleet, grant: Callable[..., AbstractContextManager[object]]
    ) -> None:
        self._policy = policy
        self._fleet = fleet
        self._grant = grant

    def authorize(self, action: Action, package: Package | None) -> None:
        """Raises unless the operation may begin now. `package` is what a deploy brings.

        The token is looked up again while new workers start, and once more as the change commits.
        """
        by, name = action.principal, action.agent or ""
        agent = self._fleet.agents.get(name)
        if by != PAR:
            self._policy.check_manage(by, name)
            action.permit = partial(self._grant, self._policy.check_manage, by, name)
        if delegated := by != PAR and not self._policy.is_admin(by):
            self._check(action, agent.record if agent else None, package)

        def in_commit(db: sqlite3.Connection) -> None:
            if by != PAR:
                self._policy.check_manage(by, name)
            if agent is None:
                return
            # PAR's own rollback may return to a version that has what an admin since took away.
            if delegated or (by, action.name) == (PAR, "rollback"):
                keep_allowance(db, agent.record.package.manifest)
            elif action.name == "deploy" and "canary" not in action.details:
                forget_allowance(db, name)
            elif by != PAR:
                forget_allowance(db, name, unless_serving=agent.record.package.digest)

        action.in_commit = in_commit

    def _check(self, action: Action, record: AgentRecord | None, package: Package | None) -> None:
        name = action.agent
        if action.name not in _DELEGATED:
            self._policy.check_admin(action.principal)
        if record is None:
            raise _refused(f"{name} is not deployed. An admin must deploy its first version.")
        if record.stopped:
            raise _refused(f"An admin stopped {name}, so only an admin can start it.")
        if "set" in action.details:
            raise _refused("Only an admin can set config. Deploy without --set.")
        store = self._fleet.store
        canary = record.canary
        if action.name == "promote":
            package = canary
        elif action.name == "rollback" and canary is None:
            package = store.package(record.previous_digest or "")
        if package is None:
            return
        rollout = record.rollout
        if rollout and rollout.canary == package.digest and rollout.overrides != record.overrides:
            raise _refused(f"This canary of {name} has config of its own, so it needs an admin.")
        allowed = store.allowance(record.name) or record.package.manifest
        settings = self._fleet.settings
        harmless = harmless_variables(record, store.secrets(record.name), settings.pass_env)
        if found := excesses(package.manifest, allowed, harmless):
            raise _refused(
                f"{name} {package.manifest.version} asks for more than an admin has allowed:\n"
                + "".join(f"  {line}\n" for line in found)
                + "Ask for less in agent.yaml, or have an admin deploy this version. "
                + "What an admin has set with `config` applies without being asked for."
            )
        shares_passwords = action.name == "deploy" and settings.allow_source_builds
        if shares_passwords and adds_builds(package.manifest, allowed):
            raise _refused(
                "With --allow-source-builds, a build can read the supervisor's passwords. "
                "So only an admin can deploy a project, or a new or changed dependency."
            )


def _refused(message: str) -> AgentError:
    return AgentError("forbidden", message, 403)
