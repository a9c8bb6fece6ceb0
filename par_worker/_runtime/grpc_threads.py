"""Checks that gRPC can start its threads. It hangs or crashes if the agent's limit refuses one."""

import os
import threading
import time

_THREADS = 7  # The fewest that it starts.
NO_ROOM = f"gRPC needs {_THREADS} more threads than are left. Raise `resources.processes`."
_passed = threading.Event()


def has_room() -> bool:
    """Call it just before using gRPC. Once it is true it stays so, as the threads then exist."""
    if _passed.is_set():
        return True
    done, started = threading.Event(), []
    try:
        for _ in range(_THREADS):
            thread = threading.Thread(target=done.wait)
            thread.start()
            started.append(thread)
    except RuntimeError:
        return False
    finally:
        done.set()
        for thread in started:
            thread.join()
            # It counts toward the limit until the kernel has removed it, a moment after `join`.
            while os.path.exists(f"/proc/self/task/{thread.native_id}"):
                time.sleep(0.0001)
    _passed.set()
    return True
