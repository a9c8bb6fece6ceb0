"""Has a gRPC server accept from a socket that is already listening.

gRPC's Python API can only bind an address itself. Closing our socket to let it do so would reset
the connections that wait there. Nor could it always: a confined worker may make no new TCP socket,
and the supervisor has moved its Unix one. So gRPC binds a placeholder, and before the server starts
our socket takes the placeholder's descriptor, and its entry in gRPC's epoll set.
"""

import contextlib
import ctypes
import os
import platform
import re
import select
import socket
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import grpc

_EPOLL_CTL_ADD, _EPOLL_CTL_DEL = 1, 2
_EPOLL_EVENT = "=IQ" if platform.machine() == "x86_64" else "@IQ"  # Only x86-64 packs it.
_EPOLL_ENTRY = re.compile(r"tfd:\s*(\d+) events:\s*(\w+) data:\s*(\w+)")
_ADDRESS_SIZE = 128
_libc = ctypes.CDLL(None, use_errno=True)


def can_lend() -> bool:
    """Whether this kernel shows what an epoll set holds. Linux does, but not all that mimic it."""
    if sys.platform != "linux":
        return False
    with select.epoll() as poller, socket.socket(socket.AF_UNIX) as watched:
        poller.register(watched)
        return _epoll_entry(poller.fileno(), watched.fileno()) is not None


def lend(listener: socket.socket, server: grpc.aio.Server) -> None:
    """Call it before the server starts. The server gets its own descriptor for the socket."""
    name = f"par-{os.urandom(16).hex()}"
    server.add_insecure_port(f"unix-abstract:{name}")
    (placeholder,) = (fd for fd in _descriptors("socket:") if name.encode() in _address(fd))
    entries = {
        poller: entry
        for poller in _descriptors("anon_inode:[eventpoll]")
        if (entry := _epoll_entry(poller, placeholder))
    }
    for poller, entry in entries.items():
        _epoll_ctl(poller, _EPOLL_CTL_DEL, placeholder, entry)
    listener.setblocking(False)
    os.dup2(listener.fileno(), placeholder, inheritable=False)
    for poller, entry in entries.items():
        _epoll_ctl(poller, _EPOLL_CTL_ADD, placeholder, entry)


def _descriptors(kind: str) -> Iterator[int]:
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # It has been closed since.
            if os.readlink(f"/proc/self/fd/{number}").startswith(kind):
                yield int(number)


def _address(descriptor: int) -> bytes:
    """Not through a `socket` object, as making one can change whether the descriptor blocks."""
    address = ctypes.create_string_buffer(_ADDRESS_SIZE)
    _libc.getsockname(descriptor, address, ctypes.byref(ctypes.c_uint(_ADDRESS_SIZE)))
    return address.raw


def _epoll_entry(poller: int, descriptor: int) -> bytes | None:
    """The `epoll_event` with which this set watches the descriptor, if it does."""
    with contextlib.suppress(FileNotFoundError, PermissionError):
        listing = Path(f"/proc/self/fdinfo/{poller}").read_text()
        for watched, events, data in _EPOLL_ENTRY.findall(listing):
            if int(watched) == descriptor:
                return struct.pack(_EPOLL_EVENT, int(events, 16), int(data, 16))
    return None


def _epoll_ctl(poller: int, operation: int, descriptor: int, event: bytes) -> None:
    """`select.epoll` can't set an entry's data, where gRPC keeps a pointer."""
    if _libc.epoll_ctl(poller, operation, descriptor, event):
        code = ctypes.get_errno()
        raise OSError(code, f"epoll_ctl: {os.strerror(code)}")
