"""Hints to Python and its memory allocators, each of which saves page faults."""

import ctypes
import sys

_BYTES_PER_SIZE = 32 * 1024
_LARGE_BLOCK = 4 * 2**20


def fill_holes() -> None:
    """Use up the heap's scattered free blocks before forking.

    A child that allocated one would write to a page shared with its parent, and so copy the page.
    """
    for allocate, sizes in (
        (ctypes.pythonapi.PyObject_Malloc, range(512, 0, -16)),
        (ctypes.CDLL(None).malloc, (4096, 1024, 256, 64, 24)),
    ):
        for size in sizes:
            for _ in range(_BYTES_PER_SIZE // size):
                allocate(ctypes.c_size_t(size))


def empty_type_cache() -> None:
    """Empty Python's cache of attribute look-ups before forking.

    A child that replaced an entry would release the old name, and so copy the page that holds it.
    """
    clear = getattr(sys, "_clear_internal_caches", None)  # Its name from Python 3.13 on.
    (clear or sys._clear_type_cache)()  # noqa: SLF001


def keep_room_for_bodies() -> None:
    """Allocate and free one large block, so that glibc keeps that much memory for reuse.

    glibc keeps up to twice the largest block that it has seen freed, and returns the rest to the
    kernel. A 1 MB call needs four times its size, so each would fault in a thousand new pages.
    """
    bytes(_LARGE_BLOCK)
