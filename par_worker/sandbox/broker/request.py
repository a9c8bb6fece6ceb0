"""One system call that waits for the broker's answer (see seccomp_unotify(2))."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterator

from par_worker.sandbox import syscalls

_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("=QqiI")
_RECEIVE, _SEND, _STILL_WAITING = 0xC0502100, 0xC0182101, 0x80082102
_NEW_DESCRIPTOR = struct.Struct("=QIIII")
_ADD_DESCRIPTOR, _AT_THIS_NUMBER = 0x40182103, 1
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
        return self.read_at(self.arguments[position], size)

    def read_at(self, pointer: int, size: int) -> bytes:
        data = self._read_up_to(pointer, size)
        if len(data) < size:
            raise failure(errno.EFAULT)
        return data

    def read_path(self, position: int) -> str:
        path, end, _ = self._read_up_to(self.arguments[position], _PATH_MAX).partition(b"\0")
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

    def write(self, pointer: int, data: bytes) -> None:
        with self._memory(os.O_WRONLY) as memory:
            self.check_still_waiting()
            os.pwrite(memory, data, pointer)

    def give(self, descriptor: int, close_on_exec: bool, number: int | None = None) -> int:
        """Copy a descriptor into the caller, at this number or the lowest that is free.

        It waits until the caller runs, so the broker's own thread must not call it.
        """
        where, flags = (0, 0) if number is None else (number, _AT_THIS_NUMBER)
        new_flags = os.O_CLOEXEC if close_on_exec else 0
        order = bytearray(_NEW_DESCRIPTOR.pack(self._id, flags, descriptor, where, new_flags))
        return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, order))

    def answer(self, error: int = 0, flags: int = 0, result: int = 0) -> None:
        with contextlib.suppress(FileNotFoundError):  # the caller was killed meanwhile
            fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, result, -error, flags))

    def let_through(self) -> None:
        """Lets the kernel run the call. Unsafe after reading memory, which may since change."""
        self.answer(flags=_LET_THROUGH)

    def detach(self) -> None:
        """Hold the listener open until `close`, so that another thread can answer later."""
        self._listener = os.dup(self._listener)

    def close(self) -> None:
        os.close(self._listener)

    def _read_up_to(self, pointer: int, size: int) -> bytes:
        with self._memory(os.O_RDONLY) as memory:
            return os.pread(memory, size, pointer)

    @contextlib.contextmanager
    def _memory(self, flags: int) -> Iterator[int]:
        memory = self.open_own("mem", flags)
        try:
            yield memory
        except (OSError, OverflowError) as error:
            raise failure(errno.EFAULT) from error
        finally:
            os.close(memory)
