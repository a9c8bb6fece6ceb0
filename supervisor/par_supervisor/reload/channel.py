"""The socket on which an old supervisor passes its state, with descriptors, to the new one.

The new one sends READY, the old its state, the new its answer once it has committed, and the old
GO once it has let go of everything.
"""

import json
import os
import socket
import struct
from typing import Any

from par_supervisor.core.handover import Descriptor

# Has the pid of the keeper, then this socket's number and those of the real stdout and stderr.
VARIABLE = "PAR_RELOAD"
READY, GO = b"r", b"g"
_SIZES = struct.Struct("!QI")
_AT_ONCE = 250  # The kernel passes at most 253 descriptors with one message.
_KEY = "\0descriptor"


def send(channel: socket.socket, value: Any) -> None:
    descriptors: list[int] = []

    def index(descriptor: object) -> dict[str, int]:
        if not isinstance(descriptor, Descriptor):
            raise TypeError(f"A {type(descriptor).__name__} can't be handed over.")
        descriptors.append(descriptor.number)
        return {_KEY: len(descriptors) - 1}

    text = json.dumps(value, default=index).encode()
    channel.sendall(_SIZES.pack(len(text), len(descriptors)) + text)
    for first in range(0, len(descriptors), _AT_ONCE):
        socket.send_fds(channel, [b"d"], descriptors[first : first + _AT_ONCE])


def receive(channel: socket.socket) -> Any:
    """Raises ConnectionError if the other side has ended."""
    size, count = _SIZES.unpack(read_exactly(channel, _SIZES.size))
    text, descriptors = read_exactly(channel, size), list[int]()
    while len(descriptors) < count:
        _, more, flags, _ = socket.recv_fds(channel, 1, _AT_ONCE)
        if not more or flags & socket.MSG_CTRUNC:
            raise ConnectionError("Not all descriptors arrived. Is the limit on open files low?")
        descriptors += more
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return json.loads(text, object_hook=lambda it: descriptors[it[_KEY]] if _KEY in it else it)


def read_exactly(channel: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (more := channel.recv(size - len(data))):
            raise ConnectionError("The other supervisor has ended.")
        data += more
    return bytes(data)
