"""One system call that waits for the broker's answer (see seccomp_unotify(2))."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct

from par_worker.sandbox import syscalls

_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("=QqiI")
_RECEIVE, _SEND, _STILL_WAITING = 0xC0502100, 0xC0182101, 0x80082102
_LET_THROUGH = 1
_PATH_MAX = 4096


class HiddenProcessError(Exception):
    """The kernel won't show us the caller: it is not dumpable, or Yama forbids it."""


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Request:
    def __init__(self, listener: int) -> None:
        """Receives the next call. Raises FileNotFoundError if its caller no longer waits."""
        notification = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECEIVE, notification)
        self._listener = listener
        self._id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        self.thread: int = thread
        self.call = syscalls.name_of(number)
        self.arguments: list[int] = arguments

    def integer(self, position: int) -> int:
        return ctypes.c_int(self.arguments[position]).value

    def read(self, position: int, size: int) -> bytes:
        data = self._read_up_to(position, size)
        if len(data) < size:
            raise failure(errno.EFAULT)
        return data

    def read_path(self, position: int) -> str:
        path, end, _ = self._read_up_to(position, _PATH_MAX).partition(b"\0")
        if not end:
            raise failure(errno.ENAMETOOLONG)
        return os.fsdecode(path)

    def open_own(self, entry: str, flags: int) -> int:
        """Open an entry of the caller's folder in /proc."""
        try:
            return os.open(f"/proc/{self.thread}/{entry}", flags)
        except PermissionError as error:
            raise HiddenProcessError from error

    def check_still_waiting(self) -> None:
        """Raises if the caller is gone, in which case its pid may now be another process's."""
        fcntl.ioctl(self._listener, _STILL_WAITING, struct.pack("=Q", self._id))

    def answer(self, error: int = 0, flags: int = 0) -> None:
        with contextlib.suppress(FileNotFoundError):  # the caller was killed meanwhile
            fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, 0, -error, flags))

    def let_through(self) -> None:
        """Lets the kernel run the call. Unsafe after reading memory, which may since change."""
        self.answer(flags=_LET_THROUGH)

    def _read_up_to(self, position: int, size: int) -> bytes:
        memory = self.open_own("mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, self.arguments[position])
        except (OSError, OverflowError) as error:
            raise failure(errno.EFAULT) from error
        finally:
            os.close(memory)
