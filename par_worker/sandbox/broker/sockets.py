"""Get hold of a confined process's socket, so that the broker can make a call on it."""

import contextlib
import errno
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from par_worker.sandbox import syscalls
from par_worker.sandbox.broker.request import HiddenProcessError, Request, failure

_KINDS = {
    b"TCP": (socket.AF_INET, socket.SOCK_STREAM),
    b"TCPv6": (socket.AF_INET6, socket.SOCK_STREAM),
    b"UDP": (socket.AF_INET, socket.SOCK_DGRAM),
    b"UDPv6": (socket.AF_INET6, socket.SOCK_DGRAM),
    b"MPTCP": (socket.AF_INET, socket.SOCK_STREAM),
    b"MPTCPv6": (socket.AF_INET6, socket.SOCK_STREAM),
    b"UNIX-STREAM": (socket.AF_UNIX, socket.SOCK_STREAM),
}


def callers_socket(request: Request) -> socket.socket | None:
    """The socket that the call names. None where pidfd_getfd is refused, as Docker does."""
    try:
        handle = syscalls.call("pidfd_open", _field(request, "status", "Tgid", 10))
        try:
            copy = syscalls.call("pidfd_getfd", handle, request.integer(0))
        finally:
            os.close(handle)
    except OSError as error:
        if error.errno in (errno.EPERM, errno.ENOSYS):
            return None
        raise
    try:
        return socket.socket(fileno=copy)
    except OSError:
        os.close(copy)
        raise


def new_socket_like(request: Request) -> socket.socket:
    """A socket of the same kind as the caller's. Options that were set on that one are lost."""
    path = f"/proc/{request.thread}/fd/{request.integer(0)}"
    try:
        protocol = os.getxattr(path, "system.sockprotoname").rstrip(b"\0")
    except PermissionError as error:
        raise HiddenProcessError from error
    except OSError as error:
        raise failure(errno.EBADF if error.errno == errno.ENOENT else errno.ENOTSOCK) from None
    if protocol == b"UNIX":
        kind = socket.AF_UNIX, _unix_type(os.stat(path).st_ino)
    elif protocol in _KINDS:
        kind = _KINDS[protocol]
    else:
        raise failure(errno.EACCES)
    blocking = not _descriptor_flags(request) & os.O_NONBLOCK
    new = socket.socket(*kind)
    os.set_blocking(new.fileno(), blocking)
    if is_tcp(new):
        new.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # the option most clients set
    return new


@contextlib.contextmanager
def replacing(request: Request, new: socket.socket) -> Iterator[None]:
    """Put this socket in place of the caller's, once the block has bound or connected it."""

    def replace() -> None:
        close_on_exec = bool(_descriptor_flags(request) & os.O_CLOEXEC)
        request.give(new.fileno(), close_on_exec, request.integer(0))

    try:
        yield
    except OSError as error:
        if error.errno == errno.EINPROGRESS:
            replace()
        raise
    replace()


def connect_to(client: socket.socket, raw: bytes) -> None:
    syscalls.call("connect", client.fileno(), raw, len(raw))


def is_tcp(each: socket.socket) -> bool:
    return each.family in (socket.AF_INET, socket.AF_INET6) and each.type == socket.SOCK_STREAM


def _unix_type(inode: int) -> socket.SocketKind:
    table = Path("/proc/net/unix").read_bytes()
    if found := re.search(rb"^\w+: \w+ \w+ \w+ 000([125]) \w+ +%d\b" % inode, table, re.MULTILINE):
        return socket.SocketKind(int(found[1]))
    raise failure(errno.EBADF)


def _descriptor_flags(request: Request) -> int:
    return _field(request, f"fdinfo/{request.integer(0)}", "flags", 8)


def _field(request: Request, entry: str, name: str, base: int) -> int:
    with open(request.open_own(entry, os.O_RDONLY), "rb", buffering=0) as file:
        return int(file.read().partition(f"\n{name}:".encode())[2].split()[0], base)
