"""Socket addresses as the kernel takes them, and which IP addresses are not public."""

import errno
import socket
import struct
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

from par_worker.sandbox.broker.request import Request, failure

Address = IPv4Address | IPv6Address
Block = IPv4Network | IPv6Network

LOOPBACK = IPv4Address("127.0.0.1")
LOCALHOST: tuple[Address, ...] = (LOOPBACK, IPv6Address("::1"))
_LONGEST = 128
_NAT64 = IPv6Network("64:ff9b::/96")
_NOT_PUBLIC = [
    ip_network(block)
    for block in (
        *("0.0.0.0/8", "127.0.0.0/8", "::/96"),  # this machine
        *("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"),
        *("fc00::/7", "fec0::/10", "64:ff9b:1::/48"),
        *("169.254.0.0/16", "fe80::/10"),  # link-local, where clouds keep their metadata services
    )
]


def copy_address(request: Request, position: int = 1) -> bytes:
    """The address in this argument, whose length is the next. Check and use only this copy."""
    size = request.integer(position + 1)
    if not 2 <= size <= _LONGEST:
        raise failure(errno.EINVAL)
    return request.read(position, size)


def family_of(raw: bytes) -> int:
    return int(struct.unpack_from("=H", raw)[0])


def parse_address(raw: bytes) -> tuple[Address, int]:
    """The host and port. An IPv4 address in IPv6's form comes back as IPv4."""
    family, port = family_of(raw), int.from_bytes(raw[2:4])
    if family not in (socket.AF_INET, socket.AF_INET6):
        raise failure(errno.EAFNOSUPPORT)
    if len(raw) < (16 if family == socket.AF_INET else 24):
        raise failure(errno.EINVAL)
    if family == socket.AF_INET:
        return IPv4Address(raw[4:8]), port
    return unmapped(IPv6Address(raw[8:24])), port


def unmapped(address: Address) -> Address:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def is_within(address: Address, blocks: Sequence[Block]) -> bool:
    """Whether it leads into one of these blocks, directly or through a NAT64 gateway."""
    forms = [address, IPv4Address(address.packed[-4:])] if address in _NAT64 else [address]
    return any(form in block for form in forms for block in blocks)


def is_public(address: Address) -> bool:
    return not is_within(address, _NOT_PUBLIC)


def is_private_block(block: Block) -> bool:
    """Whether it holds only addresses that are not public, unlike 0.0.0.0/0."""
    return any(block[0] in private and block[-1] in private for private in _NOT_PUBLIC)


def with_loopback(raw: bytes, unspecified: Address) -> bytes:
    """This socket address, with loopback in place of its host, which is 0.0.0.0 or ::."""
    loopback = LOCALHOST[unspecified.version == 6].packed
    end = 8 if family_of(raw) == socket.AF_INET else 24
    return raw[: end - len(loopback)] + loopback + raw[end:]


def is_this_machine(address: Address) -> bool:
    return address.is_loopback or address.is_unspecified
