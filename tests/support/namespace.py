"""A network with only loopback, for third-party servers that might reach out. It needs root."""

import contextlib
import ctypes
import os
import shutil
import subprocess

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def loopback_only():
    """Moves this thread, and so each process that it starts, into a new network namespace."""
    with open("/proc/thread-self/ns/net") as outside:
        assert _libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            ip = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert _libc.setns(outside.fileno(), _CLONE_NEWNET) == 0
