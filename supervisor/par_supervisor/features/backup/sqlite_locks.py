"""Holds an agent's SQLite database still, by the locks that SQLite itself takes.

The library is never pointed at an agent's file: it opens paths, and so follows links, and a
crafted journal can make it delete another file. The offsets are part of SQLite's file format.
"""

import fcntl
import os
import time

# With these beside it, a copy is what a crash would have left, and SQLite recovers from that.
JOURNALS = ("-wal", "-journal")
WAL_INDEX = "-shm"
_MAGIC = b"SQLite format 3\0"
_PENDING_BYTE = 2**30
_SHARED_FIRST, _SHARED_SIZE = _PENDING_BYTE + 2, 510
_CHECKPOINT_BYTE = 121
_LAST_READER_BYTE = 127
_LOCK_TIMEOUT = 2.0
_RETRY_AFTER = 0.001


def is_database(descriptor: int) -> bool:
    return os.pread(descriptor, len(_MAGIC), 0) == _MAGIC


def hold_database(descriptor: int) -> bool:
    """Until the descriptor is closed, nothing commits to the file or deletes its log."""
    if not _share(descriptor, _PENDING_BYTE):
        return False
    held = _share(descriptor, _SHARED_FIRST, _SHARED_SIZE)
    fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, _PENDING_BYTE)
    return held


def hold_log(wal_index: int) -> bool:
    """Until the descriptor is closed, the log only grows: it is not checkpointed or restarted."""
    return _share(wal_index, _CHECKPOINT_BYTE) and _share(wal_index, _LAST_READER_BYTE)


def _share(descriptor: int, start: int, length: int = 1) -> bool:
    """An agent can keep a lock for ever, so this never blocks on one."""
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while time.monotonic() < deadline:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, length, start)
            return True
        except (BlockingIOError, PermissionError):
            time.sleep(_RETRY_AFTER)
    return False
