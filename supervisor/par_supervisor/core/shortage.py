"""Tells the machine's shortages apart from an agent's own failures."""

import errno

from par_supervisor.core.errors import out_of_files, storage_failure
from par_wire.errors import AgentError


class Shortage(AgentError):
    """The machine lacks what a worker needs. That is no crash, and spends no restart."""

    def __init__(self, message: str, code: str = "unavailable", status: int = 503) -> None:
        super().__init__(code, message, status)


def no_worker(cause: object) -> Shortage:
    return Shortage(
        f"No worker can be made: {cause}. "
        "Check the machine's memory, and its limits on processes and open files."
    )


def disk_full() -> Shortage:
    error = storage_failure(OSError(errno.ENOSPC, ""))
    return Shortage(error.message, error.code, error.status)


def shortage_behind(error: BaseException | None) -> Shortage | None:
    """The shortage behind this error or any error in its chain of causes, if there is one."""
    while error is not None:
        if isinstance(error, Shortage):
            return error
        if isinstance(error, OSError):
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return disk_full()
            if error.errno == errno.EMFILE:
                return Shortage(out_of_files())
            if error.errno in (errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN):
                return no_worker(error.strerror)
        error = error.__cause__ or error.__context__
    return None
