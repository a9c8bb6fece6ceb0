"""The supervisor's own failures. Those that a caller sees are AgentErrors."""

import errno
import resource
import sqlite3

from par_supervisor.core.causes import cause_of
from par_wire.errors import AgentError


class CannotServe(Exception):
    """The supervisor can't start. The message is for the operator."""


class StartFailed(AgentError):
    """An agent could not be installed or started, or its worker failed later."""

    def __init__(self, summary: str, code: str = "start_failed", output: str = "") -> None:
        message = f"{summary} Its last output:\n{output}" if output else summary
        details = {"summary": summary, "cause": cause_of(message)} if output else None
        super().__init__(code, message, 422, details)


def summary_of(error: AgentError) -> str:
    """Its message without a worker's output, for where the log has that already."""
    return str((error.details or {}).get("summary", error.message))


def unknown_agent(name: str) -> AgentError:
    message = f"There is no agent {name[:100]!r}. See what is deployed: par-supervisor status"
    return AgentError("unknown_agent", message, 404)


class StoreDamaged(AgentError):
    """The database, or a file that it names, is not as PAR left it."""

    RESTORE = "Use `par-supervisor restore` to put a backup into a new --data-dir, and serve that."

    def __init__(self, cause: str, advice: str = RESTORE) -> None:
        super().__init__("store_damaged", f"The store is damaged: {cause}. {advice}", 503)
        self.cause = cause
        self.advice = advice


def package_lost() -> StartFailed:
    return StartFailed("The stored package is missing or altered; deploy it again.")


def is_corruption(error: BaseException) -> bool:
    """Whether SQLite says that the database's content is wrong, rather than out of reach."""
    return _sqlite_name(error).startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def _sqlite_name(error: BaseException) -> str:
    """Empty for other errors, and for those that Python's sqlite3 module raises by itself."""
    return getattr(error, "sqlite_errorname", None) or ""


def storage_failure(error: OSError | sqlite3.Error) -> AgentError:
    """What to tell a caller when the data folder or its database fails."""
    if is_corruption(error):
        return StoreDamaged(str(error))
    full = (
        error.errno in (errno.ENOSPC, errno.EDQUOT)
        if isinstance(error, OSError)
        else _sqlite_name(error) in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
    )
    if full:
        message = "The data folder's disk is full. Free some space, then try again."
        return AgentError("disk_full", message, 507)
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        return AgentError("storage_failed", out_of_files(), 503)
    message = f"The data folder can't be used: {error}. Check its owner, permissions and disk."
    return AgentError("storage_failed", message, 503)


def out_of_files() -> str:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return (
        f"The supervisor has reached its limit of {limit:,} open files. Raise the hard limit "
        "(`ulimit -Hn`, or LimitNOFILE under systemd), or give agents an `idle_timeout`."
    )
