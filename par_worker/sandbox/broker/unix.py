"""Connect a confined process to a Unix socket, if that is in its folders or its own tree's."""

import collections
import errno
import os
import socket
import struct
from collections.abc import Sequence

from par_worker.sandbox.broker.addresses import family_of
from par_worker.sandbox.broker.files import AT_FDCWD, is_inside, pinned_file
from par_worker.sandbox.broker.processes import is_in_same_tree
from par_worker.sandbox.broker.request import Request, failure
from par_worker.sandbox.broker.sockets import connect_to
from par_worker.sandbox.marks import read_mark

_CREDENTIALS = struct.Struct("=iII")
_MOST_NAMES = 256


class UnixSockets:
    def __init__(self, folders: Sequence[str]) -> None:
        # Those on which the broker has listened for this tree.
        self.abstract_names: collections.deque[bytes] = collections.deque(maxlen=_MOST_NAMES)
        self._folders = folders

    def connect(self, request: Request, own: socket.socket, raw: bytes) -> None:
        if family_of(raw) != socket.AF_UNIX or len(raw) == 2:
            raise failure(errno.EINVAL)
        if is_abstract(raw):
            connect_to(own, raw)
            if not self._peer_is_in_tree(request, own, raw[2:]):
                raise failure(errno.EPERM)
            return
        with pinned_file(request, AT_FDCWD, os.fsdecode(raw[2:].partition(b"\0")[0]), 0) as pinned:
            link = f"/proc/self/fd/{pinned}"
            if not is_inside(os.readlink(link), os.fstat(pinned), self._folders):
                raise failure(errno.EACCES)
            connect_to(own, raw[:2] + link.encode())

    def _peer_is_in_tree(self, request: Request, own: socket.socket, name: bytes) -> bool:
        credentials = own.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        peer = _CREDENTIALS.unpack(credentials)[0]
        if peer == os.getpid():  # The kernel names whoever called listen(), which was the broker.
            return name in self.abstract_names
        return peer > 0 and is_in_same_tree(request.thread, read_mark(request.thread), peer)


def is_abstract(raw: bytes) -> bool:
    return raw[2:3] == b"\0"
