"""Moves the gRPC port to a new supervisor. grpcio can't be given a socket, so both listen on it."""

import asyncio
import contextlib
import ctypes
import os
import socket
import struct
from collections.abc import Collection, Iterator

# grpcio cancels the calls that arrive while a server stops. So a server that has been replaced
# stops only once it has told every client to reconnect, which it does at this age of a connection.
CONNECTION_AGE = 10.0
_SO_ATTACH_REUSEPORT_CBPF = 51
_CHOOSE_THE_SECOND = struct.pack("=HBBI", 0x06, 0, 0, 1)  # A BPF program: `return 1`.
_HANDSHAKE_TIME = 0.3
_QUEUED = struct.Struct("=24xI")  # In a listener's TCP_INFO: connections yet to be accepted.


def _own_sockets(addresses: Collection[int | str]) -> Iterator[socket.socket]:
    """A copy of each of this process's sockets at one of these TCP ports or paths."""
    for number in map(int, os.listdir("/proc/self/fd")):
        try:
            if not os.readlink(f"/proc/self/fd/{number}").startswith("socket:"):
                continue
            copy = socket.socket(fileno=os.dup(number))
        except OSError:  # Another thread has closed it.
            continue
        with copy:
            name = copy.getsockname()
            if (name[1] if isinstance(name, tuple) else name) in addresses:
                yield copy


def _listeners(port: int) -> Iterator[socket.socket]:
    sockets = _own_sockets([port])
    return (it for it in sockets if it.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))


def has_clients(addresses: Collection[int | str]) -> bool:
    """It asks for a peer, since a listener that was shut down stays open in grpcio."""
    for each in _own_sockets(addresses):
        with contextlib.suppress(OSError):
            each.getpeername()
            return True
    return False


def share_port(port: int) -> None:
    for listener in _listeners(port):
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)


async def leave_port(port: int) -> None:
    """Have the kernel send new connections to the successor, and stop listening once none waits."""
    program = ctypes.create_string_buffer(_CHOOSE_THE_SECOND)
    steering = struct.pack("HP", 1, ctypes.addressof(program))
    for listener in _listeners(port):
        with contextlib.suppress(OSError):  # Without it, one that comes at the close is reset.
            listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, steering)
    await asyncio.sleep(_HANDSHAKE_TIME)
    for listener in _listeners(port):
        for _ in range(100):
            info = listener.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _QUEUED.size)
            if not _QUEUED.unpack(info)[0]:
                break
            await asyncio.sleep(0.01)
        listener.shutdown(socket.SHUT_RD)
