"""Lets a select loop notice that a child has ended."""

import os
import signal


def child_exit_pipe() -> int:
    """A descriptor that becomes readable at each SIGCHLD."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    return readable
