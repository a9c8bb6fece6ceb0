"""Holds each token to its rate, and callers with no token to a rate for their address."""

import ipaddress
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from apkg_tools.manifest.network import Block
from par_supervisor.core.rates import Buckets, Rate
from par_supervisor.core.settings import Settings
from par_supervisor.store.tokens import TokenStore
from par_wire.errors import AgentError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
# A request's peer and its X-Forwarded-For. A function, so that most calls never look them up.
Sender = Callable[[], tuple[str, str]]
DEFAULT_RATE = Rate.parse("600/m")
DASHBOARD_READS = Rate.parse("600/m")  # An open tab makes one or two a second.
MOST_CALLERS = 50_000
_LONGEST_ADDRESS = 64
_MOST_HOPS = 16


class RateLimits:
    """A `charge_` method counts one request, or raises the 429 that its caller should see."""

    def __init__(self, settings: Settings, tokens: TokenStore) -> None:
        self._tokens = tokens
        self._proxies = settings.trusted_proxy
        self._chosen = settings.anonymous_rate is not None
        rate = settings.anonymous_rate or (None if settings.open_mode else DEFAULT_RATE)
        self._anonymous = rate if isinstance(rate, Rate) else None
        # Apart, so that a flood of addresses can't push a token's bucket out.
        self._by_token = Buckets(MOST_CALLERS)
        self._by_address = Buckets(MOST_CALLERS)
        self._by_dashboard = Buckets(MOST_CALLERS)

    def save(self) -> list[Any]:
        """For a reload. Addresses begin afresh."""
        return self._by_token.save()

    def load(self, saved: list[Any]) -> None:
        self._by_token.load(saved)

    def charge_token(self, principal: str) -> None:
        scope = self._tokens.scopes.get(principal)
        if scope and scope.rate and (wait := self._by_token.take(principal, scope.rate)):
            raise _over(f"This token is over its rate of {scope.rate.text}.", wait)

    def charge_dashboard_read(self, principal: str) -> None:
        """These have an allowance of their own, or an open tab would use up its token's rate."""
        if self._by_dashboard.take(principal, DASHBOARD_READS):
            self.charge_token(principal)

    def charge_address(self, sender: Sender, *, public: bool = False) -> None:
        """Unless the operator chose a rate, local networks are limited only on `public` paths."""
        if (rate := self._anonymous) is None:
            return
        address = client_address(*sender(), self._proxies)
        key, is_global = _bucket_of(address)
        if (self._chosen or public or is_global) and (wait := self._by_address.take(key, rate)):
            raise _over(f"Without a token, one address may make {rate.text} requests.", wait)


def client_address(peer: str, forwarded_for: str, proxies: Sequence[Block]) -> Address | None:
    """The nearest hop that is not a trusted proxy. It could have made up any before it."""
    address = _parse(peer[:_LONGEST_ADDRESS])
    for hop in reversed(forwarded_for.rsplit(",", _MOST_HOPS)[-_MOST_HOPS:]):
        trusted = address and (address.is_loopback or any(address in each for each in proxies))
        if not trusted or (earlier := _parse(hop.strip()[:_LONGEST_ADDRESS])) is None:
            break
        address = earlier
    return address


@lru_cache(maxsize=1024)
def _parse(text: str) -> Address | None:
    """Some proxies add the port, as gRPC does."""
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


@lru_cache(maxsize=1024)
def _bucket_of(address: Address | None) -> tuple[bytes, bool]:
    """Its key, and whether it is on the internet. One IPv6 host can use a whole /64."""
    return (address.packed[:8], address.is_global) if address else (b"", False)


def _over(cause: str, wait: int) -> AgentError:
    message = f"{cause} Try again in {wait} s."
    return AgentError("rate_limited", message, 429, {"retry_after": wait})
