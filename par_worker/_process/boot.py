"""A supervised worker's first moments: take its limits, confine itself, then load the rest.

Until `confine`, only the standard library and PAR's own code may run. An agent's dependencies are
its author's code too, and even a `.pth` file among them is executed.
"""

import os
import site
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NoReturn

from par_wire.snapshot import use_snapshot
from par_wire.spec import WorkerSpec
from par_worker import sandbox
from par_worker._process.mounts import with_mounts
from par_worker.sandbox.marks import die_with_parent, set_mark
from par_worker.sandbox.paths import site_packages
from par_worker.sandbox.policies import worker_policy
from par_worker.sandbox.rlimits import apply_rlimits


def boot(link: socket.socket) -> NoReturn:
    spec = read_spec(link)
    if spec.snapshot:
        use_snapshot(spec.snapshot)
    _take_limits(spec)
    with with_mounts(worker_policy(spec), spec.mounts) as policy:
        sandbox.confine(policy)
    enter_environment(spec)

    from par_worker._process.main import run_worker

    run_worker(spec, link)


def read_spec(link: socket.socket) -> WorkerSpec:
    with link.makefile("rb") as lines:
        line = lines.readline()
    if not line:
        os._exit(0)
    spec = WorkerSpec.from_line(line)
    die_with_parent(spec.supervisor_pid)
    return spec


def enter_environment(spec: WorkerSpec) -> None:
    enter_folders(spec, spec.environment)
    if spec.virtualenv and not spec.runs_program:
        enter_virtualenv(spec.virtualenv)


def enter_folders(spec: WorkerSpec, variables: Collection[str]) -> None:
    os.environ.update({name: it for name, it in spec.environment.items() if name in variables})
    os.chdir(spec.package if spec.manifest["workdir"] == "package" else spec.workspace)
    tempfile.tempdir = None
    time.tzset()


def enter_virtualenv(folder: str, add: Callable[[str], None] = site.addsitedir) -> None:
    sys.prefix = sys.exec_prefix = folder
    sys.executable = os.path.join(folder, "bin", "python")
    runtime_paths = list(sys.path)
    add(str(site_packages(Path(folder))))
    added = [path for path in sys.path if path not in runtime_paths]
    first = next((i for i, p in enumerate(runtime_paths) if p.endswith("-packages")), 0)
    sys.path[:] = runtime_paths[:first] + added + runtime_paths[first:]


def _take_limits(spec: WorkerSpec) -> None:
    set_mark(spec.mark)
    for path in spec.join_files:
        Path(path).write_text("0")
    given = spec.manifest["resources"]
    # Runtimes such as Bun and the JVM reserve far more than they use, so they get no backstop.
    memory = sys.maxsize if spec.runs_program else given["memory"]
    apply_rlimits(memory, given["open_files"], given["file_size"])


if __name__ == "__main__":
    own_link = socket.socket(fileno=int(sys.argv[1]))
    own_link.set_inheritable(False)
    boot(own_link)
