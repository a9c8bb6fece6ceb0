"""What all the connections of one `HttpHost` share: its settings, and what is open and running."""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache
from typing import Any

from par_wire.http.asgi import ASGIApp
from par_wire.http.flow import ClientConnection

CLIENT_TIMEOUT = 60.0

log = logging.getLogger("par.http")
log.setLevel(logging.WARNING)  # The websockets library reports every connection at INFO.


@dataclass(slots=True)
class HostState:
    app: ASGIApp
    # Seconds for which a connection may wait for the whole head of its next request.
    keep_alive: float
    # Seconds for which a client may send none of its body, or read none of its response.
    # Infinite where the client is the supervisor, which times its own clients.
    client_timeout: float
    max_message: int
    date_header: bool
    # Each scope gets a copy as its "state".
    app_state: dict[str, Any] = field(default_factory=dict)
    connections: set[ClientConnection] = field(default_factory=set)
    tasks: set[asyncio.Task[None]] = field(default_factory=set)

    def date_line(self) -> bytes:
        return _date_line(int(time.time())) if self.date_header else b""


@lru_cache(maxsize=1)
def _date_line(second: int) -> bytes:
    return b"date: %s\r\n" % formatdate(second, usegmt=True).encode()
