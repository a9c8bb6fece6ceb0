"""Rename or link a file from one of a process's own folders to another.

Before Linux 5.19, Landlock refuses every such call, and uv, npm and build backends rely on them.
"""

import contextlib
import errno
import os
from collections.abc import Sequence

from par_worker.sandbox import syscalls
from par_worker.sandbox.broker.files import AT_FDCWD, AT_SYMLINK_NOFOLLOW, is_inside, pinned_file
from par_worker.sandbox.broker.request import HiddenProcessError, Request

_RENAME_NOREPLACE, _AT_SYMLINK_FOLLOW = 1, 0x400
_MOST_REMEMBERED = 1024

_Place = tuple[int, str]  # A folder's descriptor, and a path relative to it.


class Moves:
    """It checks open descriptors and acts on those, so no link can be swapped in between."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = folders
        self._latest: dict[int, object] = {}  # By thread: its last call, if the broker made it.

    def answer(self, request: Request) -> None:
        latest = self._latest.pop(request.thread, None)
        with contextlib.ExitStack() as opened:
            try:
                source, target, flags = _arguments(request)
                call = self._checked_call(request, source, target, flags, opened)
            except (OSError, HiddenProcessError):
                call = None
            if call is None:
                return request.let_through()  # Landlock judges it, whatever its paths are by then.
            request.check_still_waiting()
            this = (request.call, request.arguments, source, target)
            try:
                syscalls.call(call[0], *call[1])
            except OSError as error:
                # On these kernels, a signal makes the caller repeat a call that was made.
                if this != latest or error.errno not in (errno.ENOENT, errno.EEXIST):
                    raise
        self._latest[request.thread] = this
        if len(self._latest) > _MOST_REMEMBERED:
            del self._latest[next(iter(self._latest))]
        return request.answer()

    def _checked_call(
        self,
        request: Request,
        source: _Place,
        target: _Place,
        flags: int,
        opened: contextlib.ExitStack,
    ) -> tuple[str, list[int | bytes]] | None:
        """The call to make. None if it is not one that Landlock refuses in its own folders."""

        def folder_of(place: _Place) -> tuple[int, bytes]:
            parent = os.path.dirname(place[1].rstrip("/"))
            name = place[1][len(parent) :].lstrip("/")
            pinned = pinned_file(request, place[0], parent or ".", 0)
            return opened.enter_context(pinned), os.fsencode(name)

        new_folder, new_name = folder_of(target)
        if request.call.startswith("link"):
            follow = 0 if flags else AT_SYMLINK_NOFOLLOW
            file = opened.enter_context(pinned_file(request, *source, follow))
            if flags & ~_AT_SYMLINK_FOLLOW or not self._are_own(file, new_folder):
                return None
            path = f"/proc/self/fd/{file}".encode()
            return "linkat", [AT_FDCWD, path, new_folder, new_name, _AT_SYMLINK_FOLLOW]
        folder, name = folder_of(source)
        if flags & ~_RENAME_NOREPLACE or os.path.sameopenfile(folder, new_folder):
            return None
        if not self._are_own(folder, new_folder):
            return None
        return "renameat2", [folder, name, new_folder, new_name, flags]

    def _are_own(self, *pinned: int) -> bool:
        return all(
            is_inside(os.readlink(f"/proc/self/fd/{each}"), os.fstat(each), self._folders)
            for each in pinned
        )


def _arguments(request: Request) -> tuple[_Place, _Place, int]:
    if request.call in ("rename", "link"):
        return (AT_FDCWD, request.read_path(0)), (AT_FDCWD, request.read_path(1)), 0
    source, target = ((request.integer(n), request.read_path(n + 1)) for n in (0, 2))
    return source, target, 0 if request.call == "renameat" else request.integer(4)
