"""Checks that gRPC can start. It hangs or crashes if a limit refuses it a thread or a file."""

import contextlib
import os
import threading
import time

_FILES = 12  # It keeps about 6, and needs a few more while it starts.
_FEWEST_IN_POOL, _MOST_IN_POOL = 4, 16  # Between those, its pool has a thread for each core.
_OTHER_THREADS = 5  # Newer versions start only 3.
_passed = threading.Event()


def shortage() -> str | None:
    """What gRPC lacks. Call it just before using gRPC. Once gRPC has started, it lacks nothing."""
    if not _passed.is_set():
        if problem := file_shortage() or _thread_shortage():
            return problem
        _passed.set()
    return None


def file_shortage() -> str | None:
    try:
        with contextlib.ExitStack() as opened:
            for _ in range(_FILES):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    except OSError:
        return f"gRPC needs to open {_FILES} files, and can't. Raise `resources.open_files`."
    return None


def _thread_shortage() -> str | None:
    needed = min(max(os.cpu_count() or 1, _FEWEST_IN_POOL), _MOST_IN_POOL) + _OTHER_THREADS
    done, started = threading.Event(), []
    try:
        for _ in range(needed):
            thread = threading.Thread(target=done.wait)
            thread.start()
            started.append(thread)
    except RuntimeError:
        return f"gRPC needs to start {needed} threads, and can't. Raise `resources.processes`."
    finally:
        done.set()
        for thread in started:
            thread.join()
            # It counts toward the limit until the kernel has removed it, a moment after `join`.
            while os.path.exists(f"/proc/self/task/{thread.native_id}"):
                time.sleep(0.0001)
    return None
