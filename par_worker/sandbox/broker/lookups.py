"""Answer a tree's DNS questions, through stand-ins for its UDP sockets.

A datagram carries its destination where no filter can read it, so a tree that is held to rules
gets no real UDP socket. It gets one end of a Unix socket pair, and the broker reads the other as
a name server. Resolvers check where a reply came from, so the broker fills in that address too.
"""

import contextlib
import errno
import os
import socket
import struct
import threading
from dataclasses import dataclass

from par_worker.sandbox.broker import dns
from par_worker.sandbox.broker.addresses import copy_address, parse_address
from par_worker.sandbox.broker.names import without_search_domain
from par_worker.sandbox.broker.network import Network
from par_worker.sandbox.broker.pacing import CpuShare
from par_worker.sandbox.broker.request import Request, failure
from par_worker.sandbox.broker.rules import Refusal
from par_worker.sandbox.socket_filters import LOOKUP_DESCRIPTORS

_DNS_PORT = 53
_FAMILIES = {dns.A: socket.AF_INET, dns.AAAA: socket.AF_INET6}
_ADDRESS_SIZES: dict[int, int] = {socket.AF_INET: 16, socket.AF_INET6: 28}
_ONLY_FOR_STAND_INS = ("sendto", "recvfrom", "recvmsg", "getsockname")
_MESSAGE_NAME = struct.Struct("=QI")  # the start of a msghdr: where the address goes, and its room
# The kernel hands out the lowest free number. With this many to spare, it won't reach ours.
_SPARE_DESCRIPTORS = 32


@dataclass
class _StandIn:
    family: int
    server: bytes = b""  # The address that the program believes it is asking.


class Lookups:
    def __init__(self, network: Network, share: CpuShare) -> None:
        self._share = share
        self._network = network
        self._stand_ins: dict[int, _StandIn] = {}  # by inode
        self._numbering = threading.Lock()

    def serve_new_socket(self, request: Request) -> None:
        """Answer a call of socket(), and then that socket's questions until it is closed."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with ours, theirs:
            inode = os.fstat(theirs.fileno()).st_ino
            self._stand_ins[inode] = _StandIn(request.integer(0))
            try:
                theirs.setblocking(not request.integer(1) & socket.SOCK_NONBLOCK)
                with self._share.spending(), theirs:
                    request.answer(result=self._give(request, theirs))
                with contextlib.suppress(ConnectionError):
                    while self._serve_question(ours):
                        pass
            finally:
                del self._stand_ins[inode]

    def answer(self, request: Request) -> bool:
        """Answer it if it is a call on a stand-in, or was brokered in case it might be."""
        if request.call not in ("connect", "bind", *_ONLY_FOR_STAND_INS):
            return False
        stand_in = self._stand_in(request)
        if stand_in is None and request.call not in _ONLY_FOR_STAND_INS:
            return False
        if stand_in is not None:
            _imitate_udp(request, stand_in)
        if stand_in is not None and request.call in ("connect", "bind", "getsockname"):
            request.answer()
        else:
            request.let_through()  # Safe whatever it changes: these calls reach nothing new.
        return True

    def _serve_question(self, ours: socket.socket) -> bool:
        """False once the program has closed its end."""
        with self._share.spending():
            message = ours.recv(dns.LARGEST_MESSAGE)
            if question := dns.parse_question(message):
                ours.send(self._reply(question), socket.MSG_NOSIGNAL)
        return bool(message)

    def _stand_in(self, request: Request) -> _StandIn | None:
        if not self._stand_ins:
            return None
        try:
            status = os.stat(f"/proc/{request.thread}/fd/{request.integer(0)}")
        except OSError:
            return None
        return self._stand_ins.get(status.st_ino)

    def _give(self, request: Request, stand_in: socket.socket) -> int:
        close_on_exec = bool(request.integer(1) & socket.SOCK_CLOEXEC)
        with self._numbering:
            used = {int(name) for name in os.listdir(f"/proc/{request.thread}/fd")}
            free = [number for number in LOOKUP_DESCRIPTORS if number not in used]
            if free and len(used) + _SPARE_DESCRIPTORS < free[-1]:
                with contextlib.suppress(OSError):  # its limit of open files is lower
                    return request.give(stand_in.fileno(), close_on_exec, free[-1])
        return request.give(stand_in.fileno(), close_on_exec)  # enough for glibc and Go

    def _reply(self, question: dns.Question) -> bytes:
        name, rules = question.name, self._network.rules
        if not rules.may_look_up(name):
            asked = without_search_domain(name)
            if question.kind in _FAMILIES and not rules.may_look_up(asked):
                self._network.report(Refusal("unlisted", asked if "." in asked else name))
            return question.reply(code=dns.NO_SUCH_NAME)
        if question.kind not in _FAMILIES:
            return question.reply()
        try:
            return question.reply(self._network.names.resolve(name, _FAMILIES[question.kind]))
        except socket.gaierror as error:
            # Not "no such name": it may have addresses of the other family.
            return question.reply(code=dns.SERVER_FAILURE if error.errno == socket.EAI_AGAIN else 0)


def _imitate_udp(request: Request, stand_in: _StandIn) -> None:
    if request.call in ("connect", "sendto"):
        server = copy_address(request, 1 if request.call == "connect" else 4)
        if parse_address(server)[1] != _DNS_PORT:
            raise failure(errno.EACCES)
        stand_in.server = server
    elif request.call == "getsockname":
        unbound = struct.pack("=H", stand_in.family).ljust(_ADDRESS_SIZES[stand_in.family], b"\0")
        request.write(request.arguments[1], unbound[: _room(request, 2)])
        request.write(request.arguments[2], struct.pack("=I", len(unbound)))
    # The kernel then receives from a peer with no name, and leaves this address in place.
    elif request.call == "recvfrom":
        request.write(request.arguments[4], stand_in.server[: _room(request, 5)])
    elif request.call == "recvmsg":
        pointer, room = _MESSAGE_NAME.unpack(request.read(1, _MESSAGE_NAME.size))
        if pointer:
            request.write(pointer, stand_in.server[:room])


def _room(request: Request, position: int) -> int:
    return int(struct.unpack("=I", request.read(position, 4))[0])
