"""uvicorn and gRPC in one process, as in a worker. Argument: a listening socket's descriptor."""

import socket
import sys

import uvicorn
import uvloop

from benchmarks.side_by_side.by_hand.app import app
from benchmarks.side_by_side.by_hand.bare_grpc import start_server


async def serve(listener: socket.socket) -> None:
    rpc = await start_server("127.0.0.1:0")
    config = uvicorn.Config(app, http="httptools", ws="none", access_log=False)
    await uvicorn.Server(config).serve([listener])
    await rpc.stop(None)


if __name__ == "__main__":
    uvloop.run(serve(socket.socket(fileno=int(sys.argv[1]))))
