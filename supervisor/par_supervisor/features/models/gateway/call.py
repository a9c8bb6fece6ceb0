"""One client's request: what the gateway knows of it, and how it ends early."""

import asyncio
import math
import time
from dataclasses import dataclass, field

from par_supervisor.features.models.gateway.keys import Client
from par_wire.errors import AgentError
from par_wire.http.asgi import Receive, Send
from par_wire.link import Link

# A stream's count comes last, and a client may leave just before it.
_WAIT_FOR_USAGE = 1.0


@dataclass(eq=False)
class Call:
    link: Link
    client: Client
    key: str
    send: Send
    headers: dict[str, str]  # Those to pass on.
    query: str
    endpoint_number: str | None
    deadline: float = math.inf  # On the monotonic clock.
    reply_began: bool = False
    refusal: AgentError | None = None
    # The request is served inside this, which ends it once it is given a time.
    scope: asyncio.Timeout = field(default_factory=lambda: asyncio.timeout(None))

    @property
    def remaining(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    def refuse(self, refusal: AgentError) -> None:
        self.refusal = refusal
        self._end_in(0)

    async def end_when_client_leaves(self, receive: Receive) -> None:
        """`receive` also returns once the whole reply is sent."""
        await receive()
        self._end_in(_WAIT_FOR_USAGE if self.reply_began else 0)

    def _end_in(self, seconds: float) -> None:
        if not self.scope.expired():
            self.scope.reschedule(asyncio.get_running_loop().time() + seconds)
