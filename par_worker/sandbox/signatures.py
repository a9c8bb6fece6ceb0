"""TCP MD5 signatures (RFC 2385), with which any user can close a port to all who lack a key."""

import socket
import struct

_TCP_MD5SIG_EXT, _MATCH_BY_PREFIX = 32, 1
_SIGNATURE = struct.Struct("=128sBBHi80s")  # peer, flags, prefix length, key length, device, key
_ANY_IPV4_PEER = {
    socket.AF_INET: struct.pack("=H", socket.AF_INET),
    socket.AF_INET6: struct.pack("=H16xH", socket.AF_INET6, 0xFFFF),  # ::ffff:0.0.0.0
}


def require_signatures(tcp: socket.socket, key: bytes) -> None:
    """Sign what it sends to any IPv4 peer, and drop whatever arrives unsigned."""
    option = _SIGNATURE.pack(_ANY_IPV4_PEER[tcp.family], _MATCH_BY_PREFIX, 0, len(key), 0, key)
    tcp.setsockopt(socket.IPPROTO_TCP, _TCP_MD5SIG_EXT, option)
