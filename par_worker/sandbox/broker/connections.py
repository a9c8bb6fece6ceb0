"""Connect, bind and listen for a confined process.

Another of its threads could change the address, or swap the socket, after the broker has looked.
So the broker checks its own copies of both, and makes the call itself.
"""

import collections
import contextlib
import errno
import os
import socket
import threading
import weakref
from collections.abc import Sequence
from ipaddress import ip_address

from par_worker.sandbox.broker.addresses import (
    LOOPBACK,
    copy_address,
    family_of,
    parse_address,
    unmapped,
    with_loopback,
)
from par_worker.sandbox.broker.network import Network
from par_worker.sandbox.broker.ports import PrivatePort
from par_worker.sandbox.broker.request import Request, failure
from par_worker.sandbox.broker.sockets import (
    callers_socket,
    connect_to,
    is_tcp,
    new_socket_like,
    replacing,
)
from par_worker.sandbox.broker.unix import UnixSockets, is_abstract

_IP_FAMILIES = (socket.AF_INET, socket.AF_INET6)
# How long a non-blocking connect to a private port is held, to learn whether anything listens.
_BRIEFLY = 0.2
_REMEMBERED = 256
_LOCKS: "weakref.WeakValueDictionary[int, threading.Lock]" = weakref.WeakValueDictionary()
_LOCKS_GUARD = threading.Lock()


class Connections:
    def __init__(self, network: Network, socket_folders: Sequence[str]) -> None:
        self._network = network
        self._unix = UnixSockets(socket_folders)
        self._replacements: collections.deque[int] = collections.deque(maxlen=_REMEMBERED)

    def connect(self, request: Request) -> None:
        if request.integer(0) == -1 and not request.arguments[1]:
            return request.answer()  # A nested `confine` asks so whether there is a broker.
        try:
            self._connect(request, copy_address(request))
        except OSError as error:
            # Before Linux 5.19, a signal makes the caller repeat a call that the broker has made.
            # The repeat gets the answer that the first one missed.
            if error.errno == errno.EALREADY:
                raise failure(errno.EINPROGRESS) from None
            if error.errno != errno.EISCONN:
                raise
        return request.answer()

    def _connect(self, request: Request, raw: bytes) -> None:
        with contextlib.ExitStack() as stack:
            if own := callers_socket(request):
                stack.enter_context(own)
            if own is None or self._must_be_replaced(own, raw):
                own = stack.enter_context(self._replacement(request))
                stack.enter_context(replacing(request, own))
            request.check_still_waiting()
            if own.family == socket.AF_UNIX:
                self._unix.connect(request, own, raw)
            elif own.family in _IP_FAMILIES:
                self._connect_ip(own, raw)
            else:
                raise failure(errno.EACCES)

    def bind(self, request: Request) -> None:
        """Redirect it if the port is private. Only `listen` has to hold against a cheat."""
        raw = copy_address(request)
        if family_of(raw) in _IP_FAMILIES and self._bind_privately(request, raw):
            return request.answer()
        return request.let_through()

    def _bind_privately(self, request: Request, raw: bytes) -> bool:
        """Closes its copy of the socket before the caller goes on, or that would keep the port."""
        with contextlib.ExitStack() as stack:
            taken = callers_socket(request)
            own = stack.enter_context(taken or new_socket_like(request))
            stack.enter_context(_alone_with(own))
            request.check_still_waiting()
            if not is_tcp(own):
                return False
            if self._network.is_private(own.getsockname()[1]):
                return True  # A repeat, as in `connect`.
            if (port := self._network.port_to_bind(*parse_address(raw))) is None:
                return False
            if taken is None:
                stack.enter_context(replacing(request, own))
            port.bind(own)
        return True

    def listen(self, request: Request) -> None:
        if self._network.rules.everything or (own := callers_socket(request)) is None:
            return request.let_through()
        with own:
            request.check_still_waiting()
            name = own.getsockname()
            if own.family in _IP_FAMILIES and not self._may_listen(*name[:2]):
                raise failure(errno.EACCES)
            own.listen(request.integer(1) if request.integer(1) >= 0 else socket.SOMAXCONN)
            if isinstance(name, bytes):
                self._unix.abstract_names.append(name)
        return request.answer()

    def _may_listen(self, host: str, port: int) -> bool:
        is_private = unmapped(ip_address(host)) == LOOPBACK and self._network.is_private(port)
        return is_private or port in self._network.public

    def _must_be_replaced(self, own: socket.socket, raw: bytes) -> bool:
        if own.family == socket.AF_UNIX:
            return is_abstract(raw)  # It mustn't be able to send before its peer is checked.
        # A client that bound a source address was given a private port, which leads nowhere.
        return is_tcp(own) and self._network.is_private(own.getsockname()[1])

    def _replacement(self, request: Request) -> socket.socket:
        new = new_socket_like(request)
        if new.type == socket.SOCK_STREAM:
            # Some clients connect again to learn how the first attempt went.
            with contextlib.suppress(FileNotFoundError):
                current = os.stat(f"/proc/{request.thread}/fd/{request.integer(0)}").st_ino
                if current in self._replacements:
                    new.close()
                    raise failure(errno.EISCONN)
            self._replacements.append(os.fstat(new.fileno()).st_ino)
        return new

    def _connect_ip(self, own: socket.socket, raw: bytes) -> None:
        if family_of(raw) != socket.AF_UNSPEC:  # which only disconnects
            address, port = parse_address(raw)
            if is_tcp(own) and (private := self._network.private_port(address, port)):
                return _connect_privately(own, private)
            if refusal := self._network.refusal(address, port):
                self._network.report(refusal)
                raise failure(errno.EACCES)
            if address.is_unspecified:
                # It was checked as loopback. The kernel would use the socket's own address, if any.
                raw = with_loopback(raw, address)
        return connect_to(own, raw)


def _connect_privately(own: socket.socket, port: PrivatePort) -> None:
    with _alone_with(own):
        blocking = os.get_blocking(own.fileno())
        os.set_blocking(own.fileno(), False)
        try:
            port.connect(own, None if blocking else _BRIEFLY)
        finally:
            os.set_blocking(own.fileno(), blocking)


def _alone_with(own: socket.socket) -> contextlib.AbstractContextManager[bool]:
    """A lock for this socket, so that a call and its repeat take turns."""
    with _LOCKS_GUARD:
        return _LOCKS.setdefault(os.fstat(own.fileno()).st_ino, threading.Lock())
