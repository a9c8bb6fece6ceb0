"""Idempotency-Key: the same request from the same principal gives the same runs."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from par_supervisor.bodies.json_text import canonical
from par_supervisor.bodies.offload import offload
from par_supervisor.bodies.outline import load
from par_supervisor.features.runs.changes import Changes
from par_wire.errors import AgentError

_LONGEST_KEY = 255


@dataclass(frozen=True)
class Claim:
    """A key and the request that used it. It is stored for as long as its runs are."""

    principal: str
    key: str
    fingerprint: bytes

    @classmethod
    async def of(cls, principal: str, key: str | None, request: Any, input: bytes) -> Self | None:
        if key is None:
            return None
        if not 0 < len(key) <= _LONGEST_KEY:
            message = f"An Idempotency-Key has 1 to {_LONGEST_KEY} characters, such as a UUID."
            raise AgentError("invalid_input", message, 422)
        return cls(principal, key, await offload(fingerprint_of, input, request))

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


def fingerprint_of(input: bytes, request: Any) -> bytes:
    """The hash of `json.dumps([request, input], sort_keys=True)`. Stored keys rely on that form."""
    digest = hashlib.sha256(b"[%s, " % json.dumps(request, sort_keys=True).encode())
    for text in canonical(load(input or b"{}")):
        digest.update(text)
    digest.update(b"]")
    return digest.digest()
