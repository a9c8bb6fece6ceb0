"""Serves on a listener that the supervisor keeps, until the link to the supervisor closes."""

import gc
import logging
import os
import socket
import sys

import uvloop
from setproctitle import setproctitle

from par_supervisor.features.models.gateway.app import ModelGateway
from par_wire.http.host import HttpHost
from par_wire.link import Link


async def serve(link_end: socket.socket, listener: socket.socket) -> None:
    link = Link(trusts=True)
    gateway = ModelGateway(link)
    await link.open(link_end)
    await HttpHost(gateway, lifespan=False, date_header=False).start([listener])
    gc.freeze()
    await link.closed.wait()
    os._exit(0)  # Nothing more could be accounted for, so no request may go on.


if __name__ == "__main__":
    ends = [socket.socket(fileno=int(number)) for number in sys.argv[1:]]
    setproctitle("par: model gateway")
    logging.getLogger("par_worker.model").disabled = True  # Failures are in the calls' records.
    uvloop.run(serve(*ends))
