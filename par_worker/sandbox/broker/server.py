"""The broker's thread: receives each confined tree's seccomp listener, and answers its calls."""

import array
import contextlib
import json
import logging
import os
import select
import socket
import sys
import threading
import traceback
from collections.abc import Iterator

from par_worker.sandbox import syscalls
from par_worker.sandbox.broker.network import Network
from par_worker.sandbox.broker.pacing import CpuShare
from par_worker.sandbox.broker.request import Request
from par_worker.sandbox.broker.rules import Rules
from par_worker.sandbox.broker.tree import Tree
from par_worker.sandbox.marks import read_mark

log = logging.getLogger(__name__)

_LARGEST_MESSAGE = 1 << 16
_STOP_PATIENCE = 5.0
_LISTENER_LINK = "anon_inode:seccomp notify"


class Broker:
    """Serves processes confined with `Policy(broker=path)` until closed. Does nothing off Linux."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.networks: dict[int, Network] = {}  # by mark
        self._forks: dict[int, Tree] = {}  # by mark
        self._thread: threading.Thread | None = None
        if not syscalls.AVAILABLE:
            return
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(path)
        os.chmod(path, 0o600)
        self._stop = os.eventfd(0)
        self._trees: dict[int, Tree] = {}  # by listener
        self._poll = select.epoll()
        self._poll.register(self._socket, select.EPOLLIN)
        self._poll.register(self._stop, select.EPOLLIN)
        self._thread = threading.Thread(target=self._serve, name="par-broker", daemon=True)
        self._thread.start()

    @contextlib.contextmanager
    def serving(self, mark: int, network: Network) -> Iterator[None]:
        """Give this network to the tree with this mark, which confines itself during the block."""
        self.networks[mark] = network
        try:
            yield
        finally:
            self.end(mark)

    def add_fork(self, mark: int, folders: list[str], sockets: list[str]) -> None:
        """Give a tree of its own to a fork, which has its parent's listener. It is being served."""
        self._forks[mark] = Tree(folders, sockets, self.networks[mark])

    def end(self, mark: int) -> None:
        self._forks.pop(mark, None)
        if network := self.networks.pop(mark, None):
            network.close()

    def set_rules(self, mark: int, rules: Rules) -> None:
        """For that tree's later connections."""
        if network := self.networks.get(mark):
            network.rules = rules

    def close(self) -> None:
        """Stops the broker. The system calls that it used to answer now fail with ENOSYS."""
        if self._thread is None:
            return
        os.eventfd_write(self._stop, 1)
        thread, self._thread = self._thread, None
        thread.join(_STOP_PATIENCE)
        if thread.is_alive():  # It is a daemon, and must not keep its process from ending.
            frame = sys._current_frames().get(thread.ident or 0)  # noqa: SLF001
            where = "".join(traceback.format_stack(frame))
            log.warning("The sandbox's broker did not stop. It is at:\n%s", where)
            return
        for descriptor in (*self._trees, self._stop):
            os.close(descriptor)
        self._poll.close()
        self._socket.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)

    def _serve(self) -> None:
        share = CpuShare()
        while True:
            for descriptor, events in self._poll.poll():
                if descriptor == self._stop:
                    return
                try:
                    with share.spending():
                        self._handle(descriptor, events)
                except Exception:
                    log.exception("The sandbox's broker could not handle a call")

    def _handle(self, descriptor: int, events: int) -> None:
        if descriptor == self._socket.fileno():
            self._take_listener()
        elif events & select.EPOLLIN:
            with contextlib.suppress(FileNotFoundError):
                request = Request(descriptor)
                fork = self._forks and self._forks.get(read_mark(request.thread) or 0)
                (fork or self._trees[descriptor]).answer(request)
        elif events & select.EPOLLHUP:  # the last process of that tree is gone
            self._poll.unregister(descriptor)
            del self._trees[descriptor]
            os.close(descriptor)

    def _take_listener(self) -> None:
        received = array.array("i")
        message, ancillary, _, _ = self._socket.recvmsg(
            _LARGEST_MESSAGE, socket.CMSG_LEN(received.itemsize), socket.MSG_CMSG_CLOEXEC
        )
        for _, _, data in ancillary:
            received.frombytes(data)
        for descriptor in received:
            # Accept only a real listener. A confined process can't make one to claim more folders.
            if os.readlink(f"/proc/self/fd/{descriptor}") == _LISTENER_LINK:
                self._trees[descriptor] = self._tree(**json.loads(message))
                self._poll.register(descriptor, select.EPOLLIN)
            else:
                os.close(descriptor)

    def _tree(self, folders: list[str], sockets: list[str], network: bool, mark: int) -> Tree:
        given = self.networks.get(mark) or Network(Rules(everything=network))
        return Tree(folders, sockets, given)
