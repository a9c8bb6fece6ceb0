"""Whose each key is, as the supervisor last said."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from par_supervisor.features.models.gateway.messages import Holder, Identify, Recheck
from par_wire.errors import AgentError
from par_wire.link import Link
from par_wire.models.endpoints import ModelSettings, read_settings
from par_wire.models.messages import unknown_key

_LONGEST_KEY = 2000


@dataclass
class Client:
    """A worker, known by its key."""

    holder: Holder

    @cached_property
    def settings(self) -> ModelSettings:
        return read_settings(self.holder.variables, needs_name=False)


class Keys:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._known: dict[str, Client] = {}
        # How to end each request in flight, with its agent and its worker's key.
        self.in_flight: dict[Callable[[AgentError], None], tuple[str, str]] = {}
        link.answer({Recheck: self._recheck})

    async def client(self, key: str) -> Client:
        """Takes a worker's key, or one that it made for a call."""
        if len(key) > _LONGEST_KEY:
            raise unknown_key()
        own = key.partition(".")[0]
        if own not in self._known:
            self._known[own] = Client(await self._link.ask(Identify(own)))
        return self._known[own]

    async def _recheck(self, message: Recheck) -> None:
        known = self._known.items()
        self._known = {key: it for key, it in known if it.holder.agent != message.agent}
        for end, (agent, key) in list(self.in_flight.items()):
            try:
                if agent == message.agent:
                    await self.client(key)
            except AgentError as refusal:
                if end in self.in_flight:
                    end(refusal)
