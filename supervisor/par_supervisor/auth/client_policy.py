"""The part of the policy that is about clients: whoever comes through a public port."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from apkg_tools.manifest.front_door import ANY_ORIGIN, is_public
from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.core.errors import unknown_agent
from par_supervisor.core.trial_names import is_trial
from par_supervisor.store.tokens import TokenStore
from par_wire.errors import AgentError
from par_wire.tickets import ANONYMOUS


@dataclass(frozen=True, eq=False)
class ClientPolicy:
    """A `check_` method raises the error that the caller should see."""

    tokens: TokenStore
    agents: Mapping[str, ManagedAgent]
    open_mode: bool
    in_pod: bool = False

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


def cross_site(name: str | None, origin: str) -> AgentError:
    message = (
        f"Pages of {origin[:100]} may not call this. To let them call an agent and its runs, run: "
        f"par-supervisor config set {(name or 'NAME')[:100]} cors={origin[:100]}"
    )
    return AgentError("cross_site", message, 403)


def unknown_token() -> AgentError:
    message = "This token is unknown or revoked. Make one with: par-supervisor token create LABEL"
    return AgentError("unauthenticated", message, 401)
