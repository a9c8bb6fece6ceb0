"""A build's first moments: take its limits, confine itself, then become the build's command.

The supervisor runs this module with the path of a `JobSpec`. The build's own variables apply only
from the exec on, so none of them can affect the Python that does the confining.
"""

import json
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from par_worker.sandbox.confinement import Policy, confine
from par_worker.sandbox.marks import die_with_parent, set_mark
from par_worker.sandbox.paths import library_paths
from par_worker.sandbox.rlimits import apply_rlimits

_CANNOT_RUN = 127  # As in a shell.


@dataclass(frozen=True)
class JobSpec:
    command: list[str]
    cwd: str
    variables: dict[str, str]
    read: list[str]
    write: list[str]
    network: bool
    routed: bool
    broker: str
    supervisor_pid: int
    mark: int
    join_files: list[str]
    memory: int
    open_files: int
    file_size: int | None


def run(spec: JobSpec) -> NoReturn:
    die_with_parent(spec.supervisor_pid)
    set_mark(spec.mark)
    for path in spec.join_files:
        Path(path).write_text("0")
    apply_rlimits(spec.memory, spec.open_files, spec.file_size)
    read = [*spec.read, *library_paths()]
    confine(
        Policy(read, spec.write, spec.network, broker=spec.broker, routed=spec.routed, moves=True)
    )
    os.chdir(spec.cwd)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(spec.command[0], spec.command, spec.variables)
    except OSError as error:
        print(f"{spec.command[0]}: {error.strerror}", flush=True)
        os._exit(_CANNOT_RUN)


if __name__ == "__main__":
    run(JobSpec(**json.loads(Path(sys.argv[1]).read_bytes())))
