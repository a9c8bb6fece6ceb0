"""Change a file's mode or times for a confined process, if the file is in its own folders."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator, Sequence

from par_worker.sandbox import syscalls
from par_worker.sandbox.broker.request import Request, failure

AT_FDCWD, AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_TWO_TIMESPECS = 32
_OWN_DESCRIPTOR = re.compile(r"/(?:proc/self|proc/thread-self|dev)/fd/(\d+)(?:/+(.*))?", re.DOTALL)


def change_metadata(request: Request, folders: Sequence[str]) -> None:
    """Performs the chmod or utimensat. It checks an open descriptor, so no link can be swapped."""
    with pinned_file(request, *_named_file(request)) as pinned:
        link = f"/proc/self/fd/{pinned}"
        status = os.fstat(pinned)
        if status.st_uid != os.geteuid() or not is_inside(os.readlink(link), status, folders):
            raise failure(errno.EPERM)
        if request.call == "utimensat":
            times = request.read(2, _TWO_TIMESPECS) if request.arguments[2] else 0
            request.check_still_waiting()
            syscalls.call("utimensat", AT_FDCWD, link.encode(), times)
            return
        if stat.S_ISLNK(status.st_mode):
            raise failure(errno.ENOTSUP)
        mode = request.arguments[1 if request.call in ("chmod", "fchmod") else 2] & 0o7777
        if not stat.S_ISDIR(status.st_mode):
            mode &= ~(stat.S_ISUID | stat.S_ISGID)
        request.check_still_waiting()
        os.chmod(link, mode)


def _named_file(request: Request) -> tuple[int, str, int]:
    """The file that the call names: a descriptor, a path relative to it, and AT_ flags."""
    if request.call == "chmod":
        return AT_FDCWD, request.read_path(0), 0
    if request.call == "fchmod" or (request.call == "utimensat" and not request.arguments[1]):
        if request.integer(0) < 0:
            raise failure(errno.EBADF)
        return request.integer(0), "", _AT_EMPTY_PATH
    flags = 0 if request.call == "fchmodat" else request.integer(3)
    return request.integer(0), request.read_path(1), flags


@contextlib.contextmanager
def pinned_file(request: Request, descriptor: int, path: str, flags: int) -> Iterator[int]:
    # libc's lchmod uses a /proc/self path. Translate it, or it would name the broker's own file.
    if own := _OWN_DESCRIPTOR.fullmatch(path):
        descriptor, path, flags = int(own[1]), own[2] or "", flags | _AT_EMPTY_PATH
    start = "cwd" if descriptor == AT_FDCWD or path.startswith("/") else f"fd/{descriptor}"
    with contextlib.ExitStack() as opened:
        try:
            pinned = request.open_own(start, os.O_PATH)
        except FileNotFoundError as error:
            raise failure(errno.EBADF) from error
        opened.callback(os.close, pinned)
        if path or not flags & _AT_EMPTY_PATH:
            follow = os.O_NOFOLLOW if flags & AT_SYMLINK_NOFOLLOW else 0
            pinned = os.open(path, os.O_PATH | follow, dir_fd=pinned)
            opened.callback(os.close, pinned)
        yield pinned


def is_inside(path: str, status: os.stat_result, folders: Sequence[str]) -> bool:
    if not any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders):
        return False
    # A file in another mount namespace can have the same path as one of ours.
    return status.st_nlink == 0 or os.path.samestat(status, os.lstat(path))
