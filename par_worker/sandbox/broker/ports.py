"""A private port: a port of 127.0.0.1 that only the holder of its key can connect to."""

import errno
import os
import re
import select
import socket
import struct
from pathlib import Path

from par_worker.sandbox import syscalls
from par_worker.sandbox.broker.request import failure
from par_worker.sandbox.signatures import require_signatures

_DISCONNECT = struct.pack("=H14x", socket.AF_UNSPEC)
_LISTENER = re.compile(rb"0100007F:(\w{4}) 0+:0000 0A ")  # on 127.0.0.1, in /proc/net/tcp
_SYN_SENT, _CLOSED = 2, 7


class PrivatePort:
    def __init__(self) -> None:
        self.key = os.urandom(32)
        self._families: set[int] = set()
        # Bound but never listening: it keeps the number from other users until `close`.
        self._reservation = socket.socket()
        try:
            self._reservation.bind(("127.0.0.1", 0))
            # Only now, or the kernel might pick a port that this user already shares.
            self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        except OSError:
            self._reservation.close()
            raise
        self.number: int = self._reservation.getsockname()[1]

    def stand_for(self, number: int, key: bytes) -> None:
        """From now on, `connect` reaches a private port that another process keeps."""
        self.close()
        self.number, self.key = number, key

    def close(self) -> None:
        self._reservation.close()

    def bind(self, server: socket.socket) -> None:
        # The reservation needs SO_REUSEPORT, which would hide that the port is in use.
        shares = server.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT)
        if not shares and server.family in self._families and self.number in listening_ports():
            raise failure(errno.EADDRINUSE)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        server.bind(self._prepare(server))
        self._families.add(server.family)

    def connect(self, client: socket.socket, seconds: float | None) -> None:
        """Connect a non-blocking socket. Raises BlockingIOError if it is still under way."""
        state = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]
        if state != _CLOSED:  # some clients connect again to learn how the first attempt went
            raise failure(errno.EALREADY if state == _SYN_SENT else errno.EISCONN)
        started = client.connect_ex(self._prepare(client))
        if started not in (0, errno.EINPROGRESS):
            raise failure(started)
        if not _settled([client], 0):
            # With no listener the kernel can't sign its refusal, so a signed attempt would wait.
            # An unsigned one is the opposite: it is refused then, and ignored otherwise.
            with socket.socket() as unsigned:
                unsigned.setblocking(False)
                unsigned.connect_ex(("127.0.0.1", self.number))
                settled = _settled([client, unsigned], seconds)
            if not settled:
                raise failure(errno.EINPROGRESS)
            if client.fileno() not in settled:
                syscalls.call("connect", client.fileno(), _DISCONNECT, len(_DISCONNECT))
                raise failure(errno.ECONNREFUSED)
        if error := client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise failure(error)

    def _prepare(self, tcp: socket.socket) -> tuple[str, int]:
        """Give it the key. Returns this port's address in the socket's own family."""
        require_signatures(tcp, self.key)
        if tcp.family == socket.AF_INET:
            return "127.0.0.1", self.number
        tcp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        return "::ffff:127.0.0.1", self.number


def listening_ports() -> set[int]:
    """The ports of 127.0.0.1 on which something listens."""
    tables = b"".join(path.read_bytes() for path in Path("/proc/net").glob("tcp*"))
    return {int(port, 16) for port in _LISTENER.findall(tables)}


def _settled(sockets: list[socket.socket], seconds: float | None) -> list[int]:
    """The descriptors of those that have connected or failed within this time."""
    poll = select.poll()
    for each in sockets:
        poll.register(each, select.POLLOUT)
    return [descriptor for descriptor, _ in poll.poll(None if seconds is None else seconds * 1000)]
