"""Finds out who a caller is, and holds work in flight to the policy when a right is withdrawn."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.auth.client_policy import cross_site, unknown_token
from par_supervisor.auth.delegation import Delegation
from par_supervisor.auth.policy import Policy
from par_supervisor.auth.rate_limits import RateLimits
from par_supervisor.core.data_folder import TOKEN_PREFIX
from par_supervisor.core.settings import Settings, host_name, is_loopback
from par_supervisor.store.tokens import TokenStore
from par_supervisor.store.writer import StorageFailed
from par_wire.errors import AgentError
from par_wire.interrupts import Interruptible
from par_wire.tickets import ANONYMOUS

_PREFIX = TOKEN_PREFIX.encode()
# For workers to confirm a withdrawal. One that is busy reads it as soon as it reads any call.
_CONFIRMATION_TIME = 2.0
_LONGEST_REST = 10.0  # The clock may be set, or the machine suspended, during a rest.


class Grant(Interruptible):
    """Permission for a request in flight. Its `with` block is interrupted once `check` refuses."""

    __slots__ = ("_arguments", "_check")

    def __init__(self, grants: set["Grant"], check: Callable[..., None], *arguments: object):
        check(*arguments)
        super().__init__(grants)
        self._check = check
        self._arguments = arguments

    @property
    def question(self) -> tuple[object, ...]:
        """The policy's method and its arguments, for another supervisor to answer."""
        return self._check.__name__, *self._arguments

    def review(self) -> None:
        try:
            self._check(*self._arguments)
        except AgentError as refusal:
            self.interrupt(refusal)


class Access:
    def __init__(self, settings: Settings, tokens: TokenStore, fleet: Fleet) -> None:
        self.open_mode = settings.open_mode
        self.policy = Policy(tokens, fleet.agents, self.open_mode, in_pod=settings.pod is not None)
        self.rates = RateLimits(settings, tokens)
        # Each is called when a right may have been withdrawn.
        self.listeners: list[Callable[[], None]] = []
        self._tokens = tokens
        self._fleet = fleet
        self.grants: set[Grant] = set()
        self._public = urlsplit(settings.public_url or "")
        self._names = {name.lower() for name in settings.allowed_host} | {self._public.hostname}
        self._last_good_host: bytes | None = None
        fleet.rights_listeners.append(self.enforce)
        fleet.authorize = Delegation(self.policy, fleet, self.grant).authorize
        fleet.shared.tasks.start(self._expire_tokens())

    def identify(self, authorization: bytes | None) -> str:
        """The caller's principal. A header that is not PAR's may be meant for the agent."""
        if authorization is None:
            return ANONYMOUS
        token = authorization.rpartition(b" ")[2]
        principal = self._tokens.principal_of(token)
        if principal is None and token.startswith(_PREFIX):
            raise unknown_token()
        if principal in self._tokens.expired:
            self.policy.check_token(principal)
        return principal or ANONYMOUS

    def require_token(self, authorization: bytes | None) -> str:
        self.policy.check_token(principal := self.identify(authorization))
        return principal

    def agent_for(self, name: str, principal: str) -> ManagedAgent:
        self.policy.check_call(principal, name)
        return self._fleet.agents[name]

    def visible_agents(self, principal: str) -> list[ManagedAgent]:
        return [self._fleet.agents[name] for name in self.policy.callable_agents(principal)]

    def grant(self, check: Callable[..., None], *arguments: object) -> Grant:
        """Ask the policy this now, and again at each withdrawal while the `with` block runs."""
        return Grant(self.grants, check, *arguments)

    def calling(
        self, name: str, principal: str, path: str | None = None, origin: str | None = None
    ) -> Grant:
        """`path` is a public one, and `origin` that of a page of another site."""
        if path is None and origin is None:
            return Grant(self.grants, self.policy.check_call, principal, name)
        return Grant(self.grants, self.policy.check_request, principal, name, path, origin)

    async def revoke(self, id_or_label: str) -> None:
        """The token stops working first, so that a full disk doesn't keep it alive."""
        token_id = self._tokens.disable(id_or_label)
        try:
            await asyncio.gather(
                self.enforce(asyncio.current_task()), self._tokens.delete(token_id)
            )
        except StorageFailed as error:
            message = f"The token is revoked, but only until PAR restarts. {error.message}"
            raise AgentError(error.code, message, error.status) from None

    async def enforce(self, spared: asyncio.Task[object] | None = None) -> None:
        """End whatever the policy no longer allows: requests, runs, and calls between agents."""
        for grant in self.grants:
            if grant.task is not spared:  # A token may revoke itself.
                grant.review()
        for listener in self.listeners:
            listener()
        notices = [
            notice
            for agent in self._fleet.agents.values()
            for notice in agent.review_tickets(self.policy.check_agent_call)
        ]
        if notices:
            await asyncio.wait(notices, timeout=_CONFIRMATION_TIME)

    async def _expire_tokens(self) -> None:
        """At its time, a token is withdrawn as a revoked one is. One timer serves them all."""
        tokens = self._tokens
        if tokens.expired:  # One may have expired during a reload, with its work still under way.
            self._fleet.shared.tasks.start(self.enforce())
        while True:
            tokens.added.clear()
            if tokens.expire(time.time()):
                self._fleet.shared.tasks.start(self.enforce())
            times = [scope.expires for scope in tokens.scopes.values() if scope.expires]
            rest = min(min(times) - time.time(), _LONGEST_REST) if times else None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(rest):
                    await tokens.added.wait()

    def check_site(
        self,
        host: bytes | None,
        origin: bytes | None,
        agent: str | None = None,
        *,
        of_agent: bool = False,
    ) -> None:
        """With no token to ask for, a web page must not be able to call through its visitor."""
        if not self.open_mode:
            return
        if host is not None and not of_agent and host != self._last_good_host:
            name = host_name(host)
            if not is_loopback(name) and name not in self._names:
                message = (
                    f"The Host {name[:100]!r} is not this machine's. If it should be, serve with "
                    "--public-url or --allowed-host, and consider --require-auth."
                )
                raise AgentError("foreign_host", message, 403)
            self._last_good_host = host
        if origin is not None and not self.is_own_site(host, origin):
            raise cross_site(agent, origin.decode("latin-1"))

    def is_own_site(self, host: bytes | None, origin: bytes) -> bool:
        site = origin.partition(b"://")[2].lower()
        return bool(site) and site in ((host or b"").lower(), self._public.netloc.encode())
