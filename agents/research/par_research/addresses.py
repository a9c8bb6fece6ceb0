"""Decides which addresses a page may come from. No I/O.

The manifest's `network` can't say this. It has no entry for "any public name", and a list that
the operator sets, as they would to add a search server, may lead to private addresses throughout.
"""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any

from pydantic import BaseModel, model_validator

_NAT64 = IPv6Network("64:ff9b::/96")
_ENTRY = re.compile(
    r"(?:(?P<name>(?=[\d.]*[a-z_-])[\w.-]+)|(?P<v4>[\d./]+)|\[(?P<v6>[\da-f:./]+)\])"
    r"(?::(?P<port>\d+))?"
)


class Allowance(BaseModel):
    """An entry of `allow_private`: a name, an address or a block, with an optional port."""

    name: str | None
    block: str | None
    ports: tuple[int, ...]

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, entry: object) -> dict[str, Any]:
        found = _ENTRY.fullmatch(str(entry).lower())
        if not found:
            raise ValueError(f"{entry!r} is not like wiki.lan, 10.1.0.0/16 or [fd00::1]:8080")
        return {
            "name": found["name"],
            "block": None if found["name"] else str(ip_network(found["v4"] or found["v6"])),
            "ports": (found["port"],) if found["port"] else (80, 443),
        }

    def covers(self, host: str, address: str, port: int) -> bool:
        is_listed = _unwrap(address) in ip_network(self.block) if self.block else host == self.name
        return is_listed and port in self.ports


def may_connect(host: str, address: str, port: int, allowances: Iterable[Allowance]) -> bool:
    """Whether `address`, which `host` resolved to, is public or allowed by the operator."""
    ip = _unwrap(address)
    is_site_local = isinstance(ip, IPv6Address) and ip.is_site_local
    is_public = ip.is_global and not (ip.is_multicast or ip.is_reserved or is_site_local)
    return is_public or any(each.covers(host, address, port) for each in allowances)


def _unwrap(address: str) -> IPv4Address | IPv6Address:
    """An IPv6 address that leads to an IPv4 one is judged as that one."""
    ip = ip_address(address)
    if isinstance(ip, IPv4Address):
        return ip
    return IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour or ip
