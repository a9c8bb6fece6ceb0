"""An agent's own host name: NAME.localhost, or NAME.DOMAIN under `--agent-domain`."""

from functools import lru_cache
from urllib.parse import urlsplit

from par_supervisor.core.settings import Settings, host_name


class AgentHosts:
    """A name is an agent's even while none is deployed, so PAR's pages never share its origin."""

    def __init__(self, settings: Settings) -> None:
        self._domains = {"localhost", settings.agent_domain}
        public = urlsplit(settings.public_url or "").hostname
        self._reserved = {public, settings.agent_domain, *map(str.lower, settings.allowed_host)}
        self.agent_at = lru_cache(256)(self._agent_at)

    def _agent_at(self, host: bytes | None) -> str | None:
        """The agent's name, or None for a Host that is PAR's own."""
        name = host_name(host or b"").removesuffix(".")
        agent, _, domain = name.partition(".")
        return agent if domain in self._domains and name not in self._reserved else None
