"""Runs a command as `nobody`, even where Python lives under a folder that only root can enter.

In a private mount namespace, each such folder is covered by an open one that holds only what the
command needs. Nothing outside this process tree changes.
"""

import ctypes
import os
import sys
from pathlib import Path

NOBODY = 65534
_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _open_the_way(paths):
    closed = {up for path in paths for up in path.parents if not up.stat().st_mode & 0o001}
    if not closed:
        return
    _check(_libc.unshare(_CLONE_NEWNS))
    _check(_libc.mount(None, b"/", None, _MS_REC | _MS_PRIVATE, None))
    hidden = {path: os.open(path, os.O_PATH) for path in paths if closed & set(path.parents)}
    for folder in closed - {f for f in closed if closed & set(f.parents)}:
        _check(_libc.mount(b"tmpfs", bytes(folder), b"tmpfs", 0, b"mode=755"))
    for path, descriptor in sorted(hidden.items()):
        path.mkdir(parents=True, exist_ok=True)
        source = f"/proc/self/fd/{descriptor}".encode()
        _check(_libc.mount(source, bytes(path), None, _MS_BIND | _MS_REC, None))


if __name__ == "__main__":
    os.umask(0o022)
    needed = (sys.base_prefix, sys.prefix, Path(__file__).parents[2], Path.cwd())
    _open_the_way({Path(path).resolve() for path in needed})
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    variables = {k: v for k, v in os.environ.items() if k != "UV_CACHE_DIR"}
    os.execve(sys.argv[1], sys.argv[1:], variables | {"HOME": os.getcwd()})
