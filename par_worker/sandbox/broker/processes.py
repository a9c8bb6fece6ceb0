"""Let a confined process signal, schedule or limit only processes of its own tree."""

import contextlib
import errno
import os
from collections.abc import Iterator

from par_worker.sandbox.broker.request import Request, failure
from par_worker.sandbox.marks import read_mark


def check_targets(request: Request) -> None:
    target = request.integer(1 if request.call in ("setpriority", "ioprio_set") else 0)
    targets = [target]
    if request.call == "kill" and target <= 0:
        targets = list(_process_group(-target or os.getpgid(request.thread)))
    mark = read_mark(request.thread)
    foreign = {pid: not is_in_same_tree(request.thread, mark, pid) for pid in targets}
    # Check this last, so that a process which has just ended gives ESRCH and not EPERM.
    living = [pid for pid in targets if os.path.exists(f"/proc/{pid}")]
    if not living:
        raise failure(errno.ESRCH)
    if any(foreign[pid] for pid in living):
        raise failure(errno.EPERM)


def is_in_same_tree(thread: int, mark: int | None, target: int) -> bool:
    if mark is not None:
        return read_mark(target) == mark
    return os.path.exists(f"/proc/{thread}/task/{target}")


def _process_group(group: int) -> Iterator[int]:
    for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(pid) == group:
                yield pid
