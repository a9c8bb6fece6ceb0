"""The seccomp rules for sockets. Constants hold on x86_64 and aarch64."""

import errno
import functools
from collections.abc import Iterator
from typing import NamedTuple

from par_worker.sandbox.seccomp import (
    ALLOW,
    ASK_BROKER,
    PRETEND,
    Argument,
    Rule,
    compile_filter,
    fail,
    has_flag,
)

# The descriptor numbers at which the broker puts its stand-ins for UDP sockets. A filter can tell
# these from others, so reading and writing any other socket costs no trip to the broker.
LOOKUP_DESCRIPTORS = range(960, 1024)

_NO_ACCESS = fail(errno.EACCES)
_UNIX, _NETLINK = Argument(0, 1), Argument(0, 16)
_IP_FAMILIES = (Argument(0, 2), Argument(0, 10))
_STREAM, _DATAGRAM, _SEQPACKET = (Argument(1, kind, mask=0xF) for kind in (1, 2, 5))
_IPPROTO_TCP, _IPPROTO_UDP, _IPPROTO_MPTCP, _NETLINK_ROUTE = 6, 17, 262, 0
_MSG_FASTOPEN = 0x20000000
# Socket options, as (level, name).
_ERROR_REPORTS = ((0, 11), (41, 25))  # IP_RECVERR, IPV6_RECVERR
_SOURCE_ROUTES = ((0, 4), (41, 6), (41, 57))  # IP_OPTIONS, IPV6_2292PKTOPTIONS, IPV6_RTHDR


class Sockets(NamedTuple):
    """What a filter does about sockets. `network` and `routed` are as in `Policy`."""

    network: bool
    routed: bool = False
    guard_unix: bool = False
    """The broker says which Unix sockets it may reach, as this kernel's Landlock can't."""
    may_connect: bool = True


@functools.cache
def unix_sockets_only_filter() -> bytes:
    return compile_filter([Rule("socket", ALLOW, (_UNIX,)), Rule("socket", _NO_ACCESS)])


def socket_rules(sockets: Sockets) -> Iterator[Rule]:
    yield from _creation_rules(sockets)
    if not sockets.may_connect:
        yield Rule("connect", _NO_ACCESS)
    elif sockets.routed or sockets.guard_unix:
        yield Rule("connect", ASK_BROKER)
    if sockets.routed:
        yield Rule("bind", ASK_BROKER)
    if sockets.network:
        return
    # Deny TCP Fast Open, which connects without the connect() that is checked.
    for call, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        yield Rule(call, _NO_ACCESS, has_flag(flags, _MSG_FASTOPEN))
    if sockets.routed:
        yield Rule("listen", ASK_BROKER)  # on an unbound socket, it picks a port by itself
        yield from _option_rules(_SOURCE_ROUTES, _NO_ACCESS)  # they send packets to other hosts
        yield from _lookup_rules()


def _creation_rules(sockets: Sockets) -> Iterator[Rule]:
    for call in ("socket", "socketpair"):
        if sockets.guard_unix:
            # No datagrams: each can name its own destination, in memory that a filter can't read.
            yield from (Rule(call, ALLOW, (_UNIX, kind)) for kind in (_STREAM, _SEQPACKET))
        else:
            yield Rule(call, ALLOW, (_UNIX,))
    yield Rule("socket", ALLOW, (_NETLINK, Argument(2, _NETLINK_ROUTE)))
    if sockets.routed:  # MPTCP can't sign for a private port. Go then falls back on plain TCP.
        yield Rule("socket", fail(errno.EPROTONOSUPPORT), (Argument(2, _IPPROTO_MPTCP),))
    for family in _IP_FAMILIES:
        if sockets.network:
            yield Rule("socket", ALLOW, (family,))
            continue
        # Allow only plain TCP. Landlock stops TCP connecting, but not MPTCP or SCTP.
        for protocol in (0, _IPPROTO_TCP):
            yield Rule("socket", ALLOW, (family, _STREAM, Argument(2, protocol)))
        if sockets.routed:
            for protocol in (0, _IPPROTO_UDP):
                yield Rule("socket", ASK_BROKER, (family, _DATAGRAM, Argument(2, protocol)))
    yield from (Rule(call, _NO_ACCESS) for call in ("socket", "socketpair"))


def _lookup_rules() -> Iterator[Rule]:
    """Let the broker make its stand-ins pass for UDP sockets; see broker/lookups.py."""
    yield from _option_rules(_ERROR_REPORTS, PRETEND)  # glibc gives up if it can't set these
    stand_in = Argument(0, LOOKUP_DESCRIPTORS.start, mask=2**32 - len(LOOKUP_DESCRIPTORS))
    for call in ("sendto", "recvfrom"):
        yield Rule(call, ALLOW, (Argument(4, 0), Argument(4, 0, high_half=True)))  # no address
    for call in ("sendto", "recvfrom", "recvmsg", "getsockname"):
        yield Rule(call, ASK_BROKER, (stand_in,))


def _option_rules(options: tuple[tuple[int, int], ...], action: int) -> Iterator[Rule]:
    for level, name in options:
        yield Rule("setsockopt", action, (Argument(1, level), Argument(2, name)))
