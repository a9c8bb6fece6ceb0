"""Signals on a kernel whose Landlock can't keep them inside the session (before Linux 6.12).

seccomp can't tell the session's children from other processes, so it refuses signals to both.
The worker can tell them apart, so `os.kill` is patched to ask the worker to send the signal.
"""

import errno
import os

from par_python_exec.program import frames
from par_python_exec.program.processes import read_mark

is_in_use = False


def send_through_worker(channel: int) -> None:
    global is_in_use
    is_in_use = True
    direct_kill = os.kill
    own_mark = read_mark(0)

    def kill(pid: int, number: int, /) -> None:
        try:
            direct_kill(pid, number)
        except PermissionError:
            if pid > 0 and not os.path.exists(f"/proc/{pid}"):
                raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH)) from None
            if read_mark(pid) != own_mark:
                raise
            os.write(channel, frames.pack_json(frames.SIGNAL, [pid, int(number)]))

    os.kill = kill  # what subprocess and multiprocessing end their children with
