"""A signed-in person's visit to a private agent's own host name, carried by a cookie.

The cookie is good at that name alone. It is taken out of each request, so the agent never sees it.
"""

import time
from contextlib import AbstractContextManager

from starlette.types import Scope, Send

from par_supervisor.auth.access import Access
from par_supervisor.store.sessions import Session
from par_wire.errors import AgentError

SIGN_IN_PATH = b"/.par/sign-in"
TO_DOCS = b"&docs"  # After a link's code.


class Visits:
    def __init__(self, access: Access, *, secure: bool) -> None:
        self._access = access
        self._tokens = access.policy.tokens
        # The prefix keeps a sibling host from setting a cookie of this name. It needs HTTPS.
        self._prefix = b"__Host-par-visit=" if secure else b"par-visit="
        self._attributes = b"; Path=/; HttpOnly; SameSite=Lax" + (b"; Secure" if secure else b"")

    async def sign_in(self, name: str, scope: Scope, send: Send) -> None:
        """Spend the link's code on a cookie, and send the browser on to the agent's page."""
        sessions = self._tokens.sessions
        code, to_docs, _ = scope["query_string"].partition(TO_DOCS)
        session = sessions.find(code, "link", name) if scope.get("method") == "GET" else None
        if session is None or (key := await sessions.exchange(code, session)) is None:
            message = (
                "This link was used, or is over 10 minutes old. Open the page from the dashboard, "
                f"or run: par-supervisor dashboard {name[:100]}"
            )
            raise AgentError("unauthenticated", message, 401)
        cookie = b"%s%s; Max-Age=%d" % (self._prefix, key.encode(), session.expires - time.time())
        headers = [
            (b"set-cookie", cookie + self._attributes),
            (b"location", b"/docs" if to_docs else b"/"),
            (b"cache-control", b"no-store"),
            (b"content-length", b"0"),
        ]
        await send({"type": "http.response.start", "status": 303, "headers": headers})
        await send({"type": "http.response.body"})

    def take(self, name: str, scope: Scope, headers: dict[bytes, bytes]) -> Session | None:
        """Remove our cookie from the request, and return the session that it proves, if any."""
        if b"cookie" not in headers:
            return None
        lines = [value for key, value in scope["headers"] if key == b"cookie"]
        cookies = [cookie.strip() for cookie in b";".join(lines).split(b";")]
        # There may be several: over plain HTTP, a sibling host can set one of the same name.
        keys = [
            each.removeprefix(self._prefix) for each in cookies if each.startswith(self._prefix)
        ]
        if not keys:
            return None
        scope["headers"] = [header for header in scope["headers"] if header[0] != b"cookie"]
        if others := [each for each in cookies if not each.startswith(self._prefix)]:
            scope["headers"].append((b"cookie", b"; ".join(others)))
        for key in keys[:8] if _is_the_visitors_own(scope, headers) else ():
            session = self._tokens.sessions.find(key, agent=name)
            if session and self._access.policy.may_call(session.principal, name):
                return session
        return None

    def lasting(self, visit: Session) -> AbstractContextManager[object]:
        """Ends a stream or a WebSocket at sign-out."""
        return self._access.grant(self._access.policy.check_session, visit.id)


def _is_the_visitors_own(scope: Scope, headers: dict[bytes, bytes]) -> bool:
    """Whether the agent's own page sent the request, or a link to it was followed.

    SameSite is not enough, as all agents' hosts are one site.
    """
    reads = scope.get("method") in ("GET", "HEAD")
    if site := headers.get(b"sec-fetch-site"):
        followed = reads and headers.get(b"sec-fetch-dest") == b"document"
        return followed or site in (b"same-origin", b"none")
    # Browsers send no Sec-Fetch-Site over plain HTTP, and some send none for a WebSocket.
    if origin := headers.get(b"origin"):
        return origin.partition(b"://")[2].lower() == headers[b"host"].lower()
    return reads
