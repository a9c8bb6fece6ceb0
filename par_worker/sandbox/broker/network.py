"""The network as one tree sees it: its rules, the names that it looked up, and its own ports."""

import errno
import threading
from collections.abc import Callable, Collection

from par_worker.sandbox.broker.addresses import LOCALHOST, Address, is_this_machine, is_within
from par_worker.sandbox.broker.names import Names
from par_worker.sandbox.broker.ports import PrivatePort, listening_ports
from par_worker.sandbox.broker.request import failure
from par_worker.sandbox.broker.rules import Refusal, Rules

_MOST_PRIVATE_PORTS = 64


class Network:
    """Any thread may use it. Assign to `rules` to change them for later connections."""

    def __init__(
        self,
        rules: Rules,
        report: Callable[[Refusal], None] = lambda _: None,
        *,
        private: Collection[int] = (),
        public: Collection[int] = (),
        services: Collection[int] = (),
    ) -> None:
        """Takes three kinds of port on this machine, which it may reach whatever the rules say.

        `private` ones are redirected, as is any other port that it binds unless the rules allow
        everything. It binds `public` ones as they are. Others listen on `services`.
        """
        self.rules = rules
        self.report = report
        self.names = Names()
        self.public = public
        self.services = services
        self._reachable = {*public, *services}
        self.declared = {port: PrivatePort() for port in private}
        self._private = dict(self.declared)  # by the number that the tree uses
        self._lock = threading.Lock()
        self._closed = False

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._private:
                self._private.popitem()[1].close()

    def refusal(self, address: Address, port: int) -> Refusal | None:
        if address.is_unspecified:  # the kernel takes that to mean loopback
            address = LOCALHOST[address.version == 6]
        if address in LOCALHOST and port in self._reachable:
            return None
        rules = self.rules
        if rules.everything and not is_within(address, rules.denied):
            return None  # Finding its names reads /etc/hosts.
        return rules.refusal(address, port, self.names.of(address))

    def private_port(self, address: Address, port: int) -> PrivatePort | None:
        """The private port that a connection to this address means, if any."""
        if not is_this_machine(address):
            return None
        with self._lock:
            return self._find(port)

    def port_to_bind(self, address: Address, port: int) -> PrivatePort | None:
        """The private port to bind in place of this address, or None to bind it as it is."""
        if port in self.public:
            return None
        if port not in self.declared:
            # Where loopback is denied, a private port still lets it reach its own servers.
            if self.rules.everything and not (address.is_loopback and self.refusal(address, port)):
                return None
            if not is_this_machine(address):
                raise failure(errno.EACCES)
        with self._lock:
            return self._reserve(port)

    def bound(self) -> list[int]:
        """The private ports on which it listens, by its own numbers."""
        listening = listening_ports()
        return [port for port, each in self._private.copy().items() if each.number in listening]

    def is_private(self, number: int) -> bool:
        """Whether a socket that is really bound to this port is on a private one."""
        with self._lock:
            return any(each.number == number for each in self._private.values())

    def _find(self, port: int) -> PrivatePort | None:
        # A program may use the number that it asked for, or the one that getsockname gave it.
        real = (each for each in self._private.values() if each.number == port)
        return self._private.get(port) or next(real, None)

    def _reserve(self, port: int) -> PrivatePort:
        if self._closed:
            raise failure(errno.ECONNREFUSED)
        if found := self._find(port):
            return found
        if len(self._private) >= _MOST_PRIVATE_PORTS:
            self._release_unused()
        reserved = PrivatePort()
        self._private[port or reserved.number] = reserved
        return reserved

    def _release_unused(self) -> None:
        """Close the older half of those that are not in use. Finding them takes a while."""
        listening = listening_ports()
        others = [port for port in self._private if port not in self.declared]
        unused = [port for port in others if self._private[port].number not in listening]
        if not unused:
            raise failure(errno.EADDRINUSE)
        for port in unused[: len(unused) // 2 + 1]:
            self._private.pop(port).close()
