"""Issues the tickets for one agent, and withdraws those that other agents hold."""

import secrets
import time
from collections.abc import Callable
from typing import Any

from par_supervisor.workers.worker import Worker
from par_wire import tickets
from par_wire.errors import AgentError
from par_wire.messages import Cause, Withdraw
from par_wire.tickets import Caller

# Takes the calling agent, the principal and the callee, and raises if the call is not allowed.
CheckCall = Callable[[str, str, str], None]


class TicketIssuer:
    def __init__(self, name: str) -> None:
        self.key = secrets.token_hex(32)
        self.principals: set[str] = set()  # Who has called the agent.
        self._name = name
        self._reused: dict[str, tuple[str, float]] = {}
        # When each holder's newest ticket expires.
        self._held: dict[Caller, float] = {}
        self._withdrawn: dict[Caller, Withdraw] = {}

    def for_client(self, principal: str) -> str:
        """For a call that comes through the supervisor. No caller ever holds this ticket."""
        ticket, renew_at = self._reused.get(principal, ("", 0.0))
        if time.time() > renew_at:
            ticket = self.issue(Caller(None, principal))
            self._reused[principal] = ticket, time.time() + tickets.LIFETIME / 2
        return ticket

    def issue(self, caller: Caller) -> str:
        self.principals.add(caller.principal)
        return tickets.issue(self.key, caller)

    def hand_out(self, caller: Caller) -> str:
        """For another agent to keep, and to call this one with directly."""
        ticket = self.issue(caller)
        self._held[caller] = tickets.claims(ticket)[1]
        # It has the right again. Told once more, workers would end the calls that it now makes.
        self._withdrawn.pop(caller, None)
        return ticket

    def review(self, check: CheckCall) -> bool:
        """Withdraw the tickets whose holders may no longer call. True if there were any."""
        before = len(self._held)
        for caller, newest in list(self._held.items()):
            agent, principal = caller.agent or "", caller.principal
            try:
                check(agent, principal, self._name)
            except AgentError as refusal:
                del self._held[caller]
                self._withdrawn[caller] = Withdraw(agent, principal, newest, Cause.of(refusal))
        return len(self._held) < before

    async def tell(self, worker: Worker) -> None:
        """Send it the withdrawals, since it can't see one in a ticket."""
        for withdrawal in list(self._withdrawn.values()):
            await worker.control.tell(withdrawal)

    def save(self) -> dict[str, Any]:
        return {
            "key": self.key,
            "principals": list(self.principals),
            "held": [[it.agent, it.principal, newest] for it, newest in self._held.items()],
            "withdrawn": [vars(it) for it in self._withdrawn.values()],
        }

    def load(self, saved: dict[str, Any]) -> None:
        self.key = saved["key"]
        self.principals.update(saved["principals"])
        self._held = {Caller(agent, who): newest for agent, who, newest in saved["held"]}
        for it in map(Withdraw.parser.validate_python, saved["withdrawn"]):
            self._withdrawn[Caller(it.agent, it.principal)] = it

    def forget_expired(self, slack: float) -> None:
        now = time.time()
        self._withdrawn = {c: w for c, w in self._withdrawn.items() if now < w.newest + slack}
