"""The warm process that workers are forked from.

It has imported the libraries but holds no thread, channel, secret or agent code. A worker gets
its instructions from the supervisor after the fork, over a socket of its own.
"""

import contextlib
import gc
import json
import os
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NoReturn

from par_wire.heap import fill_holes
from par_worker import sandbox
from par_worker._process.boot import boot


class MissedImports:
    """Records the top-level modules that could not be imported, by being the last finder."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        if path is None:
            self.names.add(name)


def main(requests: socket.socket) -> None:
    missed = MissedImports()
    sys.meta_path.append(missed)
    import_module("par_worker._process.warm_up").warm_up()
    sys.meta_path.remove(missed)
    sandbox.prepare()
    gc.collect()
    fill_holes()
    gc.freeze()  # Or a collection in a worker would write to, and so copy, every shared page.
    requests.send(json.dumps(sorted(missed.names)).encode())
    serve_forks(requests, boot)


def serve_forks(requests: socket.socket, become: Callable[[socket.socket], None]) -> None:
    while True:
        message, descriptors, _, _ = socket.recv_fds(requests, 16, 2)
        if not message:
            return
        try:
            reply = str(_fork_worker(requests, become, *descriptors))
        except (OSError, ValueError) as error:
            reply = f"The template could not fork: {error}"
        for descriptor in descriptors:
            os.close(descriptor)
        requests.send(reply.encode())


def _fork_worker(
    requests: socket.socket, become: Callable[[socket.socket], None], link: int, output: int
) -> int:
    """Fork twice, so that the supervisor adopts the worker and it outlives this process."""
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as answer:
        with open(write_end, "wb", buffering=0) as tell:
            middle = os.fork()
            if middle == 0:
                try:
                    if (worker := os.fork()) == 0:
                        for inherited in (requests, answer, tell):
                            inherited.close()
                        _become_worker(become, link, output)
                    tell.write(b"%d" % worker)
                finally:
                    os._exit(0)
        os.waitpid(middle, 0)
        return int(answer.read())


def _become_worker(become: Callable[[socket.socket], None], link: int, output: int) -> NoReturn:
    try:
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.set_inheritable(link, False)
        become(socket.socket(fileno=link))
    except BaseException:
        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):  # The supervisor was killed.
        main(socket.socket(fileno=int(sys.argv[1])))
