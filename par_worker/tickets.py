"""The credential that a worker asks of every caller.

Only the supervisor issues tickets. One names the caller, is good for one agent, and soon expires,
so a worker never holds a user's token or anything that opens another agent in another's name.
"""

import hmac
import time

from par_worker.context import Caller
from par_worker.errors import AgentError

LIFETIME = 120.0
_REMEMBERED = 1024


def own_principal(agent: str) -> str:
    """The principal of work that an agent begins by itself."""
    return f"agent:{agent}"


def issue(key: str, caller: Caller) -> str:
    claim = f"{caller.agent or ''}|{caller.principal}|{time.time() + LIFETIME:.0f}"
    return f"{claim}|{_sign(key, claim)}"


def _sign(key: str, claim: str) -> str:
    return hmac.digest(key.encode(), claim.encode(), "sha256").hex()[:32]


class TicketChecker:
    """With no key, as in a standalone worker, every caller is anonymous."""

    def __init__(self, key: str | None, timeout: float) -> None:
        self._key = key
        # A call may have queued behind a handler that held the loop for its whole timeout.
        self._slack = timeout
        self._known: dict[str, tuple[Caller, float]] = {}

    def caller(self, ticket: str) -> Caller:
        if self._key is None:
            return Caller(None, "anonymous")
        caller, expires = self._known.get(ticket) or self._verify(self._key, ticket)
        if time.time() > expires + self._slack:
            raise _refusal()
        return caller

    def _verify(self, key: str, ticket: str) -> tuple[Caller, float]:
        claim, _, signature = ticket.rpartition("|")
        if not hmac.compare_digest(signature.encode(), _sign(key, claim).encode()):
            raise _refusal()
        agent, principal, expires = claim.split("|")
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        self._known[ticket] = Caller(agent or None, principal), float(expires)
        return self._known[ticket]


def _refusal() -> AgentError:
    message = "A worker takes calls only from PAR. Call the supervisor's public port, or ctx.call."
    return AgentError("unauthenticated", message, 401)
