"""Who a caller is, and whether they may call an agent. The same rules on every protocol."""

from urllib.parse import urlsplit

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.data_folder import TOKEN_PREFIX
from par_supervisor.errors import unknown_agent
from par_supervisor.settings import Settings, is_loopback
from par_supervisor.store.tokens import Identity, TokenStore
from par_supervisor.trial_names import is_trial
from par_worker.errors import AgentError

ANONYMOUS = Identity("anonymous")
_PREFIX = TOKEN_PREFIX.encode()


class Access:
    def __init__(self, settings: Settings, tokens: TokenStore, fleet: Fleet) -> None:
        self.open_mode = settings.open_mode
        self._tokens = tokens
        self._fleet = fleet
        self._public = urlsplit(settings.public_url or "")
        self._names = {name.lower() for name in settings.allowed_host} | {self._public.hostname}
        self._last_good_host: bytes | None = None

    def identify(self, authorization: bytes | None) -> Identity | None:
        """None where the header is missing or is not PAR's; it may then be meant for the agent."""
        if authorization is None:
            return None
        token = authorization.rpartition(b" ")[2]
        identity = self._tokens.identify(token)
        if identity is None and token.startswith(_PREFIX):
            message = (
                "This token is unknown or revoked. Make one with: par-supervisor token create LABEL"
            )
            raise AgentError("unauthenticated", message, 401)
        return identity

    def require_token(self, authorization: bytes | None) -> Identity:
        identity = self.identify(authorization)
        if identity is None:
            raise _needs_token()
        return identity

    def may_call(self, identity: Identity | None, agent: ManagedAgent) -> bool:
        if is_trial(agent.name):
            return identity is not None and identity.admin
        if agent.revision.anonymous:
            return True
        return self.open_mode if identity is None else identity.may_call(agent.name)

    def agent_for(self, name: str, identity: Identity | None) -> ManagedAgent:
        """Those who may not call an agent don't learn whether it exists."""
        agent = self._fleet.agents.get(name)
        if agent is not None and self.may_call(identity, agent):
            return agent
        if identity is None and not self.open_mode:
            raise _needs_token()
        if identity is not None and not identity.may_call(name):
            message = (
                f"This token is not for {name[:100]}. "
                f"Make one with: par-supervisor token create LABEL --agent {name[:100]}"
            )
            raise AgentError("forbidden", message, 403)
        raise unknown_agent(name)

    def visible_agents(self, identity: Identity | None) -> list[ManagedAgent]:
        agents = [a for _, a in sorted(self._fleet.agents.items()) if self.may_call(identity, a)]
        if identity is None and not self.open_mode and not agents:
            raise _needs_token()
        return agents

    def check_site(self, host: bytes | None, origin: bytes | None) -> None:
        """With no token to ask for, a web page must not be able to call through its visitor."""
        if not self.open_mode:
            return
        if host is not None and host != self._last_good_host:
            name = _host_name(host)
            if not is_loopback(name) and name not in self._names:
                message = (
                    f"The Host {name[:100]!r} is not this machine's. If it should be, serve with "
                    "--public-url or --allowed-host, and consider --require-auth."
                )
                raise AgentError("foreign_host", message, 403)
            self._last_good_host = host
        if origin is not None:
            site = origin.partition(b"://")[2].lower()
            if not site or site not in ((host or b"").lower(), self._public.netloc.encode()):
                message = (
                    "Pages of another site may not call PAR while it needs no token. "
                    "Serve with --require-auth and send a token, or call from a server."
                )
                raise AgentError("cross_site", message, 403)


def _host_name(host: bytes) -> str:
    name = host.decode("latin-1").lower()
    return name[1:].partition("]")[0] if name.startswith("[") else name.partition(":")[0]


def _needs_token() -> AgentError:
    message = (
        "This needs a token: send `Authorization: Bearer TOKEN`. "
        "The admin token is in the data folder, in admin-token."
    )
    return AgentError("unauthenticated", message, 401)
