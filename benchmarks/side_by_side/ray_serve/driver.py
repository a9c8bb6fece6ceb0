"""Starts a one-node cluster, then deploys each module whose name it is sent, one a line.

Arguments: the HTTP port, and the descriptor of the socket that the names come over.
"""

import importlib
import socket
import sys
from pathlib import Path

import ray  # type: ignore[import-not-found]
from ray import serve


def main(port: int, orders: socket.socket) -> None:
    ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        _temp_dir=str(Path.cwd() / "ray"),
    )
    serve.start(
        http_options={"host": "127.0.0.1", "port": port},
        logging_config={"enable_access_log": False},
    )
    for name in map(str.strip, orders.makefile()):
        importlib.invalidate_caches()
        application = importlib.import_module(name).application
        serve.run(application, name=name, route_prefix=f"/agents/{name}")
        orders.sendall(b".")


if __name__ == "__main__":
    main(int(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
