"""Has the copies of a very large body made in huge pages.

A call copies its body several times, mostly inside libraries. glibc maps each very large block
afresh, so every copy faults in its memory 4 KB at a time, which takes longer than the copying.
Where the kernel gives huge pages only on request, PAR extends the heap for the length of the call
and requests them for that part. glibc uses free heap before it maps anything.
"""

import asyncio
import ctypes
import functools
import mmap
import platform
from pathlib import Path

VERY_LARGE = 32 * 2**20  # glibc reuses smaller blocks by itself.
_COPIES = 8  # Only addresses are set aside. A page costs memory once it is written.
# A reply can still be on its way to a slow reader when its task ends.
_TRIM_AFTER = (0, 1, 30)
_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_USUAL_MMAP_MAX = 65536
_NEVER = -1

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_rooms: list[tuple[int, int]] = []  # The start and length of each one in use.


def make_room(body_size: int) -> None:
    """Prepare the heap for a body of this size, until the current task ends."""
    if body_size < VERY_LARGE or not _is_on_request() or not (task := asyncio.current_task()):
        return
    size = body_size * _COPIES
    # Any `mallopt` stops glibc from adapting this threshold, so it is set to its highest.
    _libc.mallopt(_M_MMAP_THRESHOLD, VERY_LARGE)
    _libc.mallopt(_M_TRIM_THRESHOLD, _NEVER)
    _libc.mallopt(_M_MMAP_MAX, 0)
    block = _libc.malloc(ctypes.c_size_t(size))
    _libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)
    _libc.free(ctypes.c_void_p(block))
    room = (block - block % mmap.PAGESIZE, size) if block else (0, 0)
    _advise(room, mmap.MADV_HUGEPAGE)
    _rooms.append(room)
    task.add_done_callback(lambda _: _give_back(room))


def _give_back(room: tuple[int, int]) -> None:
    _rooms.remove(room)
    _advise(room, mmap.MADV_NOHUGEPAGE)  # Or the kernel would later fill in what is trimmed.
    for other in _rooms:  # They may overlap.
        _advise(other, mmap.MADV_HUGEPAGE)
    if not _rooms:
        _libc.mallopt(_M_TRIM_THRESHOLD, VERY_LARGE)
    for delay in _TRIM_AFTER:
        asyncio.get_running_loop().call_later(delay, _trim)


def _trim() -> None:
    _libc.malloc_trim(ctypes.c_size_t(0))


def _advise(room: tuple[int, int], advice: int) -> None:
    start, length = room
    _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), advice)


@functools.cache
def _is_on_request() -> bool:
    try:
        return platform.libc_ver()[0] == "glibc" and "[madvise]" in _SETTING.read_text()
    except OSError:
        return False
