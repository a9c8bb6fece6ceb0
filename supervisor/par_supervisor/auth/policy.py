"""Who may call what. Every surface asks here, and only the check of a session reads the store.

A question names a principal and agents, never their rights. Those are looked up as they are at that
moment, so no request, run or worker carries a right past its withdrawal.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from apkg_tools.manifest import ALL_AGENTS, Manifest
from apkg_tools.manifest.front_door import ANY_ORIGIN, is_public
from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.rights import Rights
from par_supervisor.core.errors import unknown_agent
from par_supervisor.core.trial_names import is_trial
from par_supervisor.store.tokens import TokenStore
from par_wire.errors import AgentError
from par_wire.tickets import ANONYMOUS, TOKEN_PRINCIPAL, Caller, own_principal


@dataclass(frozen=True, eq=False)
class Policy:
    """A `check_` method raises the error that the caller should see."""

    tokens: TokenStore
    agents: Mapping[str, ManagedAgent]
    open_mode: bool
    in_pod: bool = False

    # Clients: whoever comes through a public port.

    def is_admin(self, principal: str) -> bool:
        scope = self.tokens.scopes.get(principal)
        return scope is not None and scope.admin

    def check_token(self, principal: str) -> None:
        if principal in self.tokens.scopes:
            return
        if principal in self.tokens.expired:
            message = "This token has expired. Make another with: par-supervisor token create LABEL"
            raise AgentError("unauthenticated", message, 401)
        if principal != ANONYMOUS:
            raise unknown_token()
        message = (
            "This needs a token: send `Authorization: Bearer TOKEN`. "
            "The admin token is in the data folder, in admin-token."
        )
        raise AgentError("unauthenticated", message, 401)

    def check_session(self, session_id: str) -> None:
        if not self.tokens.sessions.lasts(session_id):
            raise AgentError("unauthenticated", "You have signed out. Sign in again.", 401)

    def check_admin(self, principal: str) -> None:
        self.check_token(principal)
        if not self.is_admin(principal):
            message = (
                "This needs an admin token: the one in the data folder, or one from: "
                "par-supervisor token create LABEL --admin"
            )
            raise AgentError("forbidden", message, 403)

    def managed(self, principal: str) -> Collection[str]:
        """The agents that this token was made to manage. See delegation.py for what it may do."""
        scope = self.tokens.scopes.get(principal)
        return [name for name in scope.manage if not is_trial(name)] if scope else ()

    def manages(self, principal: str, name: str) -> bool:
        return self.is_admin(principal) or name in self.managed(principal)

    def check_manage(self, principal: str, name: str) -> None:
        self.check_token(principal)
        if not self.manages(principal, name):
            message = (
                f"This token does not manage {name[:100]}. Use an admin token, or one from: "
                f"par-supervisor token create LABEL --manage {name[:100]}"
            )
            raise AgentError("forbidden", message, 403)

    def may_call(self, principal: str, name: str) -> bool:
        """Whether or not an agent of that name is deployed."""
        scope = self.tokens.scopes.get(principal)
        if scope is None and principal != ANONYMOUS:
            return False
        if is_trial(name):
            return scope is not None and scope.admin
        if self.open_mode if scope is None else scope.agents is None or name in scope.agents:
            return True
        agent = self.agents.get(name)
        return agent is not None and agent.rights.anonymous

    def check_call(self, principal: str, name: str) -> None:
        """Those who may not call an agent don't learn whether it exists."""
        if self.may_call(principal, name):
            if name in self.agents:
                return
        elif principal != ANONYMOUS or not self.open_mode:
            self.check_token(principal)
            message = (
                f"This token is not for {name[:100]}. "
                f"Make one with: par-supervisor token create LABEL --agent {name[:100]}"
            )
            raise AgentError("forbidden", message, 403)
        raise unknown_agent(name)

    def check_request(
        self, principal: str, name: str, path: str | None, origin: str | None
    ) -> None:
        """`check_call` for a path that may be public, or for a page of another site."""
        if path is None or not self.is_public(name, path):
            self.check_call(principal, name)
        elif principal != ANONYMOUS:
            self.check_token(principal)
        if origin is not None:
            self.check_origin(name, origin)

    def is_public(self, name: str, path: str) -> bool:
        return name in self.agents and is_public(self.agents[name].rights.public, path)

    def origins_of(self, name: str) -> Collection[str]:
        return self.agents[name].rights.cors if name in self.agents else ()

    def lists_origin(self, name: str, origin: str) -> bool:
        origins = self.origins_of(name)
        return origin in origins or ANY_ORIGIN in origins

    def check_origin(self, name: str, origin: str) -> None:
        if not self.lists_origin(name, origin):
            raise cross_site(name, origin)

    def callable_agents(self, principal: str) -> list[str]:
        """In order of name. A caller who needs a token and could call none is told so."""
        names = [name for name in sorted(self.agents) if self.may_call(principal, name)]
        if not names and not (principal == ANONYMOUS and self.open_mode):
            self.check_token(principal)
        return names

    def reach(self, principal: str) -> Collection[str] | None:
        """The names that a token may call, deployed or not. None for all."""
        self.check_token(principal)
        names = self.tokens.scopes[principal].agents
        return None if names is None else {*names, *self.callable_agents(principal)}

    def may_see_run(self, principal: str, owner: str, name: str) -> bool:
        """A principal is carried along a chain, to agents whose results it may not read."""
        return self.is_admin(principal) or (owner == principal and self.may_call(principal, name))

    def may_read_run(self, principal: str, owner: str, name: str) -> bool:
        """A manager reads its agents' runs. To cancel, resume or answer takes `may_see_run`."""
        return self.may_see_run(principal, owner, name) or name in self.managed(principal)

    def needs_proof_to_list(self, principal: str) -> bool:
        """Whether strangers share this principal, so that it is not enough to list their work."""
        return principal == ANONYMOUS and not self.open_mode

    # Agents: each acts for a principal.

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

    # Topics and runs.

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

    def approves(self, principal: str) -> Collection[str]:
        """The agents for which this token was made an approver."""
        scope = self.tokens.scopes.get(principal)
        return scope.approve if scope and not scope.admin else ()

    def may_answer(self, principal: str, owner: str, name: str, by: str) -> bool:
        """Whether it may answer a question for `by`, in a run that `owner` started."""
        if by == "caller":
            return self.may_see_run(principal, owner, name)
        return principal != owner and (self.is_admin(principal) or name in self.approves(principal))

    def check_answer(self, principal: str, owner: str, name: str, by: str) -> None:
        if self.may_answer(principal, owner, name, by):
            return
        if by == "caller":
            message = "This question is for whoever started the run, or for an admin."
        else:
            own = "Whoever started a run can't approve it. " if principal == owner else ""
            message = (
                f"{own}This question needs another admin token, or one from: "
                f"par-supervisor token create LABEL --approve {name}"
            )
        raise AgentError("forbidden", message, 403)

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


def cross_site(name: str | None, origin: str) -> AgentError:
    message = (
        f"Pages of {origin[:100]} may not call this. To let them call an agent and its runs, run: "
        f"par-supervisor config set {(name or 'NAME')[:100]} cors={origin[:100]}"
    )
    return AgentError("cross_site", message, 403)


def unknown_token() -> AgentError:
    message = "This token is unknown or revoked. Make one with: par-supervisor token create LABEL"
    return AgentError("unauthenticated", message, 401)
