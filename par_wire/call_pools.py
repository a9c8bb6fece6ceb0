"""Sorts calls into pools, so that a flood of ordinary ones pushes out no failed or slow one."""

from par_wire.counters import CALLER_LEFT
from par_wire.errors import AgentError

ORDINARY, SLOW, REFUSED, FAILED = POOLS = range(4)
SLOW_SECONDS = 1.0
LONGEST_ERROR = 300


def pool_of(status: int, seconds: float) -> int:
    if status < 400 or status == CALLER_LEFT:
        return ORDINARY if seconds < SLOW_SECONDS else SLOW
    return REFUSED if status < 500 else FAILED


def error_text(error: BaseException | None) -> str | None:
    """The start of what the caller was told. Any other exception may hold a secret."""
    if not isinstance(error, AgentError):
        return None
    return f"{error.code}: {error.message}"[:LONGEST_ERROR].encode(errors="replace").decode()
