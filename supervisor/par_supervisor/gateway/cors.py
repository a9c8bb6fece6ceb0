"""Lets the pages of the origins in an agent's `cors` call it, and read what it answers."""

import re
from collections.abc import Mapping
from functools import partial

from starlette.types import Receive, Scope, Send

from par_supervisor.auth.access import Access
from par_wire.http.exchange import exchange_of

# In a scope's state: the origin of a page that got this far because some agent lists it.
PAGE_ORIGIN = "par.page_origin"
# Routes for all agents. A preflight has no body to name one, so each route checks the agent itself.
_SHARED_ROUTES = re.compile(rb"/openai/|/v1/runs(/|$)")
_DESCRIPTION = re.compile(rb"/agents/([^/]+)")
_APPS_OWN = re.compile(rb"^access-control-.*\n", re.MULTILINE)
_VARY = b"vary: origin\r\n"
_PREFLIGHT_ANSWERS = {
    b"access-control-request-method": b"access-control-allow-methods",
    b"access-control-request-headers": b"access-control-allow-headers",
    b"access-control-request-private-network": b"access-control-allow-private-network",
}


def admit_page(
    access: Access, scope: Scope, receive: Receive, headers: Mapping[bytes, bytes], name: str | None
) -> str | None:
    """The request's origin, if it is another site's and is listed. Any reply then says so."""
    origin = _listed_origin(access, scope["raw_path"], headers, name)
    if scope["type"] == "http":
        if origin is not None:
            exchange_of(receive).edit_headers = partial(_allow, headers[b"origin"])
        elif name is not None and access.policy.origins_of(name):
            # Or a cache could give this reply to a page that is listed.
            exchange_of(receive).edit_headers = lambda lines: lines + _VARY
    scope["state"][PAGE_ORIGIN] = origin
    return origin


def _listed_origin(
    access: Access, path: bytes, headers: Mapping[bytes, bytes], name: str | None
) -> str | None:
    given = headers.get(b"origin")
    if given is None or headers.get(b"sec-fetch-site") == b"same-origin":
        return None
    if access.is_own_site(headers.get(b"host"), given):
        return None
    origin, policy = given.decode("latin-1"), access.policy
    if name is None and (described := _DESCRIPTION.fullmatch(path)):
        name = described[1].decode()
    if name is not None:
        return origin if policy.lists_origin(name, origin) else None
    shared = _SHARED_ROUTES.match(path)
    return origin if shared and any(policy.lists_origin(n, origin) for n in policy.agents) else None


def _allow(origin: bytes, lines: bytes) -> bytes:
    """A browser refuses two such headers, so the app's own are dropped."""
    allowed = b"access-control-allow-origin: %s\r\naccess-control-expose-headers: *\r\n" % origin
    return _APPS_OWN.sub(b"", lines) + allowed + _VARY


def is_preflight(scope: Scope, headers: Mapping[bytes, bytes]) -> bool:
    return scope.get("method") == "OPTIONS" and b"access-control-request-method" in headers


async def answer_preflight(receive: Receive, send: Send, headers: Mapping[bytes, bytes]) -> None:
    """It carries no token, and wakes no agent. The call that follows is checked like any other."""
    exchange_of(receive).edit_headers = None
    allowed = [
        (b"access-control-allow-origin", headers[b"origin"]),
        *((name, headers[asked]) for asked, name in _PREFLIGHT_ANSWERS.items() if asked in headers),
        (b"access-control-max-age", b"600"),
        (b"vary", b"origin"),
    ]
    await send({"type": "http.response.start", "status": 204, "headers": allowed})
    await send({"type": "http.response.body"})
