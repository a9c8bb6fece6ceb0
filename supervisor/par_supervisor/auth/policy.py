"""Who may call what. Every surface asks here, and only the check of a session reads the store.

A question names a principal and agents, never their rights. Those are looked up as they are at that
moment, so no request, run or worker carries a right past its withdrawal.
"""

from collections.abc import Collection

from apkg_tools.manifest import ALL_AGENTS, Manifest
from par_supervisor.agents.rights import Rights
from par_supervisor.auth.client_policy import ClientPolicy
from par_supervisor.core.errors import unknown_agent
from par_supervisor.core.trial_names import is_trial
from par_wire.errors import AgentError
from par_wire.tickets import TOKEN_PRINCIPAL, Caller, own_principal


class Policy(ClientPolicy):
    """Adds what agents, topics and runs may do. Each acts for a principal."""

    def check_acting(self, name: str, principal: str) -> None:
        """An agent acts for itself, or for someone who has called it and still could."""
        known = principal in self._rights(name).callers or principal == own_principal(name)
        if not known or self._is_revoked(principal):
            raise _refused(
                f"{name} can't act for {principal}: its token is revoked, or never called."
            )

    def check_agent_call(
        self, name: str, principal: str, callee: str, own_calls: Collection[str] = (ALL_AGENTS,)
    ) -> None:
        """`own_calls` is the list that the asking worker began with. It gains no later right."""
        listed_now = _lists(self._rights(name).calls, callee)
        if not (listed_now and (ALL_AGENTS in own_calls or callee in own_calls)):
            raise _not_in_calls(name, callee)
        self.check_acting(name, principal)
        if is_trial(callee):
            raise unknown_agent(callee)

    def check_peer(self, name: str, callee: str, peers: Collection[str]) -> None:
        """For an agent in another pod. `peers` are those that the operator lets call this one."""
        if name not in peers:
            raise _refused(
                f"{callee} takes no calls from {name[:100]!r}. Add {callee} to that Agent's "
                "`calls`. Kubernetes can take a minute or two to tell this pod."
            )

    def check_delivery(
        self, sender: Caller, topic: str, callee: str, export: str, own: Manifest | None = None
    ) -> None:
        """A topic takes nobody where a call could not. `own` is the publishing worker's."""
        principal, internal = sender.principal, export in self.agents[callee].rights.internal
        if sender.agent is None:
            self.check_token(principal)
            if self.is_admin(principal) or (self.may_call(principal, callee) and not internal):
                return
            message = (
                f"This token may not call every subscriber of {topic}, so nothing was sent. "
                "Use one that covers them all, or an admin's."
            )
            raise AgentError("forbidden", message, 403)
        name, rights = sender.agent, self._rights(sender.agent)
        # In open mode any local process can call, so `calls` would stop nothing here.
        network = rights.network and (own is None or own.network is True)
        listed = _lists(rights.calls, callee) and (own is None or _lists(own.calls, callee))
        if not (name == callee or listed or (self.open_mode and network and not internal)):
            raise _refused(
                f"{name} may not publish to {topic}, as it may not call its subscriber {callee}. "
                f"Add that to `calls` in {name}'s agent.yaml. Nothing was sent."
            )

    def check_run(self, starter: Caller, name: str, export: str, topic: str | None) -> None:
        """Whether whoever started a run could start it now. Asked before it begins or goes on."""
        if self._is_revoked(starter.principal):
            message = (
                "The token that started this run was revoked, or has expired. "
                "Start it again with another token."
            )
            raise AgentError("token_revoked", message, 403)
        if name not in self.agents:
            raise unknown_agent(name)
        if topic is not None:
            self.check_delivery(starter, topic, name, export)
        elif starter.agent is not None:  # A caller in another pod was checked as it called.
            if not self.in_pod and not _lists(self._rights(starter.agent).calls, name):
                raise _not_in_calls(starter.agent, name)
        elif starter.principal != own_principal(name):
            by_invoke = export == "invoke" and self.is_public(name, "/invoke")
            path = "/invoke" if by_invoke else f"/exports/{export}"
            self.check_request(starter.principal, name, path, None)

    def _rights(self, name: str) -> Rights:
        if name not in self.agents:
            raise _refused(f"{name} was removed, and its rights with it. Deploy it again.")
        return self.agents[name].rights

    def _is_revoked(self, principal: str) -> bool:
        if self.in_pod:  # A token that this pod never had is another pod's, which checks it.
            return principal in self.tokens.revoked
        return principal.startswith(TOKEN_PRINCIPAL) and principal not in self.tokens.scopes


def _lists(calls: Collection[str], callee: str) -> bool:
    """The wildcard covers every agent here, and no URL."""
    return callee in calls or (ALL_AGENTS in calls and "://" not in callee)


def _not_in_calls(name: str, callee: str) -> AgentError:
    return _refused(f"{name} may not call {callee}. Add it to `calls` in {name}'s agent.yaml.")


def _refused(message: str) -> AgentError:
    return AgentError("call_not_allowed", message, 403)
