"""`If-Match` for operations: one that was confirmed for a state is refused in any other."""

import hashlib
import json
from contextvars import ContextVar

from par_supervisor.store.agents import AgentRecord
from par_wire.errors import AgentError

# Set by a request, and inherited by the task of the operation that it begins.
_expected: ContextVar[str | None] = ContextVar("expected_etag", default=None)


def etag_of(record: AgentRecord) -> str:
    """Changes with the agent's packages, overrides and canary, and at a stop or a start."""
    state: list[object] = [
        record.package.digest,
        record.previous_digest,
        record.stopped,
        dict(record.overrides),
    ]
    if (rollout := record.rollout) and rollout.canary:
        state += [rollout.canary, rollout.percent, dict(rollout.overrides)]
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()[:20]


def expect(if_match: bytes) -> None:
    """Tie the operation that this request begins to the etag in its header. `*` matches any."""
    _expected.set(None if if_match == b"*" else if_match.decode("latin-1").strip('"'))


def check_expected(record: AgentRecord) -> None:
    """Call it with the agent's lock held, so that no other operation comes in between."""
    expected = _expected.get()
    _expected.set(None)  # Tasks that the operation starts may begin operations of their own.
    if expected not in (None, etag_of(record)):
        stopped = ", and is stopped" if record.stopped else ""
        canary = f", with a canary of {record.canary.manifest.version}" if record.canary else ""
        message = (
            f"{record.name} has changed since you looked: it is now at "
            f"{record.package.manifest.version}{canary}{stopped}. "
            "Nothing was done. Look again, then retry."
        )
        raise AgentError("precondition_failed", message, 412)
