"""Serves on a listener that the supervisor keeps, until the link to the supervisor closes."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys

import uvloop
from setproctitle import setproctitle

from par_supervisor.features.models.gateway.app import ModelGateway
from par_wire.http.host import HttpHost
from par_wire.link import Link

# Longer than the 5 s for which the providers' SDKs reuse a connection.
_IDLE_CONNECTION = 10.0


async def serve(link_end: socket.socket, listener: socket.socket) -> None:
    link = Link(trusts=True)
    gateway = ModelGateway(link)
    await link.open(link_end)
    host, told = HttpHost(gateway, lifespan=False, date_header=False), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, told.set)
    await host.start([listener])
    gc.freeze()
    endings = map(asyncio.create_task, (link.closed.wait(), _retire(host, told)))
    await asyncio.wait(list(endings), return_when=asyncio.FIRST_COMPLETED)
    os._exit(0)  # Nothing more could be accounted for, so no request may go on.


async def _retire(host: HttpHost, told: asyncio.Event) -> None:
    """After a reload to other code: leave new connections to the next gateway, and finish these."""
    await told.wait()
    host.stop_listening()
    while True:
        await asyncio.sleep(0.1)
        host.close_idle(_IDLE_CONNECTION)
        if not host.in_use:
            return


if __name__ == "__main__":
    ends = [socket.socket(fileno=int(number)) for number in sys.argv[1:]]
    setproctitle("par: model gateway")
    logging.getLogger("par_worker.model").disabled = True  # Failures are in the calls' records.
    uvloop.run(serve(*ends))
