"""Measures the coverage of each of PAR's processes, when this folder is on PYTHONPATH.

Coverage's own hook would not reach workers: they get only listed variables, and can write to few
folders. PYTHONPATH is on that list, and /dev/shm is among those folders.
"""

import os
import re
import sys
from pathlib import Path

PROGRAMS = r"\b(pytest|apkg|par-supervisor|par-worker|par_supervisor|par_worker|par_operator)\b"
CHECKOUT = Path(__file__).parents[3]

# Of the programs that are given with -c, only xdist's worker, which reads its own from a pipe.
inline = sys.orig_argv[-1] if "-c" in sys.orig_argv[:3] else None
if "readline()" in inline if inline else re.search(PROGRAMS, " ".join(sys.orig_argv[:4])):
    import coverage

    coverage.Coverage(
        config_file=CHECKOUT / "pyproject.toml",
        data_file=f"/dev/shm/par-coverage-{os.stat(CHECKOUT).st_ino}/data",
        auto_data=True,
    ).start()
