"""Idempotency-Key: the same request from the same principal gives the same runs."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from par_supervisor.runs.changes import Changes
from par_worker.errors import AgentError

_LONGEST_KEY = 255


@dataclass(frozen=True)
class Claim:
    """It lasts as long as its runs are kept."""

    principal: str
    key: str
    fingerprint: bytes

    @classmethod
    def of(cls, principal: str, key: str | None, request: Any, input: bytes) -> Self | None:
        if key is None:
            return None
        if not 0 < len(key) <= _LONGEST_KEY:
            message = f"An Idempotency-Key has 1 to {_LONGEST_KEY} characters, such as a UUID."
            raise AgentError("invalid_input", message, 422)
        canonical = json.dumps([request, json.loads(input or b"{}")], sort_keys=True)
        return cls(principal, key, hashlib.sha256(canonical.encode()).digest())

    def earlier_runs(self, changes: Changes) -> list[int]:
        query = "SELECT run, fingerprint FROM run_keys WHERE principal = ? AND key = ? ORDER BY run"
        rows = changes.db.execute(query, (self.principal, self.key)).fetchall()
        if any(fingerprint != self.fingerprint for _, fingerprint in rows):
            message = "This Idempotency-Key was used for a different request. Use a new key."
            raise AgentError("idempotency_key_reused", message, 422)
        return [seq for seq, _ in rows]

    def record(self, changes: Changes, seqs: Iterable[int]) -> None:
        changes.db.executemany(
            "INSERT INTO run_keys VALUES (?, ?, ?, ?)",
            [(seq, self.principal, self.key, self.fingerprint) for seq in seqs],
        )
