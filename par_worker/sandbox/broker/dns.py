"""As much of DNS's wire format (RFC 1035) as answering a question about addresses takes."""

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from par_worker.sandbox.broker.addresses import Address

A, AAAA = 1, 28
SERVER_FAILURE, NO_SUCH_NAME = 2, 3
LARGEST_MESSAGE = 512

_HEADER = struct.Struct("!6H")  # id, flags, then how many records each of four sections has
_RECORD = struct.Struct("!HHHIH")  # name, type, class, seconds to keep it, length of the data
_REPLY_AND_OPCODE, _RECURSIVE_REPLY = 0xF800, 0x8180
_NAME_OF_THE_QUESTION, _INTERNET, _KEEP_SECONDS = 0xC000 | _HEADER.size, 1, 30
_LABEL = re.compile(rb"[\w-]{1,63}")
_LONGEST_NAME = 253


class Question(NamedTuple):
    name: str
    kind: int
    id: int
    section: bytes  # As it came: a reply repeats it, and some resolvers compare its case.

    def reply(self, addresses: Sequence[Address] = (), code: int = 0) -> bytes:
        """Leaves out the addresses that don't fit, so that nobody has to ask again by TCP."""
        body, count = self.section, 0
        for address in addresses:
            head = (_NAME_OF_THE_QUESTION, self.kind, _INTERNET, _KEEP_SECONDS, len(address.packed))
            record = _RECORD.pack(*head) + address.packed
            if _HEADER.size + len(body) + len(record) <= LARGEST_MESSAGE:
                body, count = body + record, count + 1
        return _HEADER.pack(self.id, _RECURSIVE_REPLY | code, 1, count, 0, 0) + body


def parse_question(message: bytes) -> Question | None:
    """None unless it is a query with one question, about a name that a host could have."""
    if len(message) < _HEADER.size:
        return None
    identifier, flags, questions, *_ = _HEADER.unpack_from(message)
    labels, at = [], _HEADER.size
    while at < len(message) and (size := message[at]):
        labels.append(message[at + 1 : at + 1 + size])
        at += 1 + size
    name, end = b".".join(labels), at + 5
    if flags & _REPLY_AND_OPCODE or questions != 1 or end > len(message):
        return None
    if len(name) > _LONGEST_NAME or not all(map(_LABEL.fullmatch, labels)):
        return None
    kind = int.from_bytes(message[at + 1 : at + 3])
    return Question(name.decode().lower(), kind, identifier, message[_HEADER.size : end])
