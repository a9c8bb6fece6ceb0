"""The manifest's `network`: true, false, or a list of the hosts that an agent may reach."""

import ipaddress
import re
from typing import NamedTuple

from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.nodes import Node
from apkg_tools.parsing.scalars import BOOLEAN
from apkg_tools.parsing.shapes import ListOf, Scalar, Schema

Block = ipaddress.IPv4Network | ipaddress.IPv6Network

WEB_PORTS = (80, 443)
MOST_HOSTS = 1000
_LONGEST_NAME = 253
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NUMERIC_END = re.compile(r"(.*\.)?([0-9]+|0x[0-9a-f]*)")
_FORMS = 'Write it like api.github.com, "*.wikipedia.org", db.internal:5432 or 10.1.0.0/16:6379.'


class Host(NamedTuple):
    """One entry of the list. Its `str` is the form that a manifest stores."""

    where: str | Block
    """A name, `*.` and a name, or a block of addresses."""
    port: int | None = None

    @property
    def ports(self) -> tuple[int, ...]:
        return (self.port,) if self.port else WEB_PORTS

    def covers(self, other: "Host") -> bool:
        mine, theirs = self.where, other.where
        if isinstance(mine, str) or isinstance(theirs, str):
            is_wildcard = isinstance(mine, str) and mine.startswith("*.")
            same = mine == theirs or (is_wildcard and str(theirs).endswith(str(mine)[1:]))
        else:
            same = theirs[0] in mine and theirs[-1] in mine
        return same and set(other.ports) <= set(self.ports)

    def __str__(self) -> str:
        where = self.where
        text = str(where if isinstance(where, str) or where.num_addresses > 1 else where[0])
        if self.port is None:
            return text
        return f"[{text}]:{self.port}" if ":" in text else f"{text}:{self.port}"


def parse_host(typed: str) -> Host:
    """Raises ValueError, with the fix."""
    text = typed.strip().lower()
    if not text.isascii():
        raise ValueError(f"{typed[:80]!r} is not ASCII. Write such a name in its xn-- form.")
    if text == "*":
        raise ValueError("to allow every host, write `network: true`.")
    if _is_boolean(text):
        raise ValueError(f"{text} is no host. Write it without the brackets, or list hosts.")
    if "://" in text:
        raise ValueError(f"{typed[:80]!r} is a URL. Give only its host, and any port.")
    where, port = _split_port(text)
    if ":" in where or "/" in where or _NUMERIC_END.fullmatch(where.removesuffix(".")):
        return Host(parse_block(where), port)
    if len(name := where.removesuffix(".")) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise ValueError(f"{typed[:80]!r} is not a host. {_FORMS}")
    return Host(name, port)


def parse_block(text: str) -> Block:
    """An address, or a block in CIDR notation. Raises ValueError, with the fix."""
    try:
        given = ipaddress.ip_interface(text.strip())
    except ValueError:
        fix = "Write one like 10.1.2.3, 10.1.0.0/16 or fd00::/8; a name takes no path."
        raise ValueError(f"{text[:80]!r} is not an address or a block of them. {fix}") from None
    if "%" in text:
        raise ValueError(f"{text[:80]!r} names an interface. Leave out the % and what follows.")
    if given.ip != given.network[0]:
        raise ValueError(f"{text} is neither an address nor a block. Write {given.network}.")
    if isinstance(given, ipaddress.IPv6Interface) and given.ip.ipv4_mapped:
        raise ValueError(f"{text} is an IPv4 address. Write it like {given.ip.ipv4_mapped}.")
    return given.network


def _split_port(text: str) -> tuple[str, int | None]:
    # An IPv6 address has colons of its own. Its port follows brackets, or a prefix length.
    found = re.fullmatch(r"\[(.*:.*)\](?::(.*))?", text) or re.fullmatch(
        r"([^:]*|[^/]*/[0-9]+):([^:]*)", text
    )
    if found is None or found[2] is None:
        return found[1] if found else text, None
    if not re.fullmatch(r"[0-9]{1,5}", found[2]) or not 0 < int(found[2]) < 2**16:
        raise ValueError(f"{text[:80]!r} has no valid port. Give one from 1 to 65535, or none.")
    return found[1], int(found[2])


def _is_boolean(text: str) -> bool:
    try:
        BOOLEAN.parse(text)
    except ValueError:
        return False
    return True


def allows_more(network: bool | list[str], other: bool | list[str]) -> bool:
    """Whether the first allows a host or a port that the other may not."""
    if isinstance(network, bool) or isinstance(other, bool):
        return bool(network) and other is not True
    kept = [parse_host(entry) for entry in other]
    dropped = [parse_host(entry) for entry in set(network) - set(other)]
    wanted = [Host(host.where, port) for host in dropped for port in host.ports]
    return not all(any(each.covers(host) for each in kept) for host in wanted)


def describe_network(network: bool | list[str]) -> str:
    if isinstance(network, bool):
        return "yes" if network else "no"
    return f"only {', '.join(network)}"


_split_words = re.compile(r"[^,\s]+").findall
_HOST = Scalar(lambda text: str(parse_host(text)), {"type": "string"})
_HOSTS = ListOf(_HOST, "[api.github.com]", _split_words)


class _NetworkShape:
    def read(self, node: Node, key: str, findings: Findings) -> bool | list[str] | None:
        if isinstance(text := node.value, str):
            if _is_boolean(text):
                return bool(BOOLEAN.parse(text))
            if not re.search(r"[.:*]|localhost", text):  # more likely a typo than a host
                fix = "Write true or false, or a list of hosts like [api.github.com]."
                findings.error(key, f"found {text[:80]!r}. {fix}")
                return None
        if (hosts := _HOSTS.read(node, key, findings)) is None or None in hosts:
            return None
        if len(hosts) > MOST_HOSTS:
            findings.error(key, f"more than {MOST_HOSTS:,} hosts. Use wildcards, or blocks.")
            return None
        return list(dict.fromkeys(hosts)) or False

    def schema(self) -> Schema:
        hosts = {"type": ["array", "null", "string"], "items": _HOST.schema()}
        return {"anyOf": [BOOLEAN.schema(), hosts]}


NETWORK = _NetworkShape()
