"""Measures the coverage of each of PAR's processes, when this folder is on PYTHONPATH.

Coverage's own hook would not reach workers: they get only listed variables, and can write to few
folders. PYTHONPATH is on that list, and /dev/shm is among those folders.
"""

import _thread
import os
import re
import signal
import sys
import time
from pathlib import Path

PROGRAMS = r"\b(pytest|apkg|par-supervisor|par-worker|par_supervisor|par_worker|par_operator)\b"
CHECKOUT = Path(__file__).parents[3]


def keep_asking_for_the_gil():
    """On Python 3.11, a traced thread spins at its next call while a signal awaits the main thread.

    A supervisor that joins that thread as a SIGCHLD comes would hang. Losing the GIL ends the spin.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    while True:
        time.sleep(0.5)


# Of the programs that are given with -c, only xdist's worker, which reads its own from a pipe.
inline = sys.orig_argv[-1] if "-c" in sys.orig_argv[:3] else None
if "readline()" in inline if inline else re.search(PROGRAMS, " ".join(sys.orig_argv[:4])):
    import coverage

    if re.search(r"par.supervisor\b.* serve\b", " ".join(sys.orig_argv[:5])):
        _thread.start_new_thread(keep_asking_for_the_gil, ())

    coverage.Coverage(
        config_file=CHECKOUT / "pyproject.toml",
        data_file=f"/dev/shm/par-coverage-{os.stat(CHECKOUT).st_ino}/data",
        auto_data=True,
    ).start()
