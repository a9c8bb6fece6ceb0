"""Resolve names for a tree, and remember which of them led to each address."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path

from par_worker.sandbox.broker.addresses import LOCALHOST, Address, unmapped

_MOST_ADDRESSES = 4096
_MOST_NAMES_EACH = 16


class Names:
    def __init__(self) -> None:
        self._known: dict[Address, list[str]] = {}  # the latest last, in both
        self._lock = threading.Lock()

    def resolve(self, name: str, family: int) -> list[Address]:
        """Ask this machine's resolver. Raises socket.gaierror."""
        found = socket.getaddrinfo(name.encode(), None, family, socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(ip_address(each[4][0]) for each in found))
        with self._lock:
            for address in map(unmapped, addresses):
                others = [other for other in self._known.pop(address, []) if other != name]
                self._known[address] = [*others, name][-_MOST_NAMES_EACH:]
            while len(self._known) > _MOST_ADDRESSES:
                del self._known[next(iter(self._known))]
        return addresses

    def of(self, address: Address) -> list[str]:
        """The names that lead there, the likeliest last. Programs read /etc/hosts by themselves."""
        names: list[str] = []
        for listed, *aliases in _lines("/etc/hosts"):
            with contextlib.suppress(ValueError):
                if unmapped(ip_address(listed)) == address:
                    names += reversed(aliases)
        if address in LOCALHOST:
            names.append("localhost")
        return names + self._known.get(address, [])


def without_search_domain(name: str) -> str:
    """What a program asked for, if its resolver then appended a domain from resolv.conf."""
    domains = [
        domain.strip(".")
        for keyword, *values in _lines("/etc/resolv.conf")
        for domain in values
        if keyword in ("search", "domain")
    ]
    return min((name.removesuffix(f".{domain}") for domain in domains), key=len, default=name)


def _lines(path: str) -> Iterator[list[str]]:
    """The words of each line of a resolver's file, without comments."""
    with contextlib.suppress(OSError):
        for line in Path(path).read_text(errors="replace").lower().splitlines():
            if words := line.partition("#")[0].split():
                yield words
