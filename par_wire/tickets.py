"""The credential that a worker asks of every caller.

Only the supervisor issues tickets. One names the caller, is good for one agent, and soon expires,
so a worker never holds a user's token or anything that opens another agent in another's name.
"""

import hmac
import time
from dataclasses import dataclass

from par_wire.errors import AgentError

LIFETIME = 120.0
_REMEMBERED = 1024
# The principals of the data folder's admin token, and of a caller with no token.
ADMIN, ANONYMOUS = "admin", "anonymous"
TOKEN_PRINCIPAL = "token:"


@dataclass(frozen=True, slots=True)
class Caller:
    """The calling agent, if it is one, and the identity of the token that began the chain."""

    agent: str | None
    principal: str


def token_principal(token_id: str) -> str:
    return TOKEN_PRINCIPAL + token_id


def own_principal(agent: str) -> str:
    """The principal of work that an agent begins by itself."""
    return f"agent:{agent}"


def issue(key: str, caller: Caller) -> str:
    claim = f"{caller.agent or ''}|{caller.principal}|{time.time() + LIFETIME:.6f}"
    return f"{claim}|{_sign(key, claim)}"


def claims(ticket: str) -> tuple[Caller, float]:
    """Whom a ticket names, and when it expires. Its signature is not checked."""
    try:
        agent, principal, expires, _ = ticket.split("|")
        return Caller(agent or None, principal), float(expires)
    except ValueError:
        raise _refusal() from None


def _sign(key: str, claim: str) -> str:
    return hmac.digest(key.encode(), claim.encode(), "sha256").hex()[:32]


class TicketChecker:
    """Verifies tickets. With no key, as in a standalone worker, every caller is anonymous."""

    def __init__(self, key: str | None, timeout: float) -> None:
        self._key = key
        # A call may have queued behind a handler that held the loop for its whole timeout.
        self._slack = timeout
        self._known: dict[str, tuple[Caller, float]] = {}
        self._withdrawn: dict[Caller, tuple[float, AgentError]] = {}

    def caller(self, ticket: str) -> Caller:
        if self._key is None:
            return Caller(None, ANONYMOUS)
        caller, expires = self._known.get(ticket) or self._verify(self._key, ticket)
        if time.time() > expires + self._slack:
            raise _refusal()
        return caller

    def withdraw(self, caller: Caller, newest: float, cause: AgentError) -> None:
        """Refuse this caller's tickets, up to the one that expires at `newest`."""
        now = time.time()
        self._withdrawn = {c: w for c, w in self._withdrawn.items() if now < w[0] + self._slack}
        self._withdrawn[caller] = newest, cause
        self._known.clear()

    def _verify(self, key: str, ticket: str) -> tuple[Caller, float]:
        claim, _, signature = ticket.rpartition("|")
        if not hmac.compare_digest(signature.encode(), _sign(key, claim).encode()):
            raise _refusal()
        caller, expires = claims(ticket)
        if caller in self._withdrawn and expires <= self._withdrawn[caller][0]:
            cause = self._withdrawn[caller][1]
            raise AgentError(cause.code, cause.message, cause.status)
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        self._known[ticket] = caller, expires
        return self._known[ticket]


def _refusal() -> AgentError:
    message = "A worker takes calls only from PAR. Call the supervisor's public port, or ctx.call."
    return AgentError("unauthenticated", message, 401)
