"""A template that has loaded an environment's libraries too.

They are the agents' code, so it confines itself first and is given no secret. Landlock can only
narrow rights, so it starts with all that its forks will need, and each fork keeps its own part.
"""

import contextlib
import gc
import json
import os
import socket
import sys
import threading
import time
import warnings
from importlib import import_module
from pathlib import Path

from apkg_tools.layout import import_roots
from par_wire.heap import empty_type_cache, fill_holes
from par_wire.snapshot import use_snapshot
from par_wire.spec import EXIT_WRONG_TEMPLATE, TemplateSpec, WorkerSpec
from par_worker import sandbox
from par_worker._process import boot
from par_worker._process.mounts import with_mounts
from par_worker._process.template import MissedImports, serve_forks
from par_worker.sandbox.marks import die_with_parent, set_mark
from par_worker.sandbox.paths import site_packages
from par_worker.sandbox.policies import template_policy, worker_policy

# Threads that their library does without in a fork.
_FORK_AWARE_THREADS = ("jemalloc_bg_thd",)
_LONGEST_OUTPUT = 16_384


def main(requests: socket.socket, spec: TemplateSpec) -> None:
    _confine(spec)
    # A plain file, since a Python built for old systems, such as conda's, has no `memfd_create`.
    output = os.open(f"{spec.temp}/output", os.O_RDWR | os.O_CREAT, 0o600)
    os.dup2(output, 1)
    os.dup2(output, 2)
    missed = MissedImports()
    sys.meta_path.append(missed)
    try:
        problem = _load(spec)
        sys.meta_path.remove(missed)
    except BaseException as error:
        problem = f"its libraries fail there with {error!r}"
    printed = os.pread(output, _LONGEST_OUTPUT, 0)
    os.close(output)
    empty_type_cache()
    gc.collect()
    fill_holes()
    gc.freeze()
    requests.send(json.dumps(problem and problem[:300]).encode())

    def become_worker(link: socket.socket) -> None:
        worker = boot.read_spec(link)
        # Landlock narrows one thread. Any that a library's fork hook started would keep all rights.
        if len(os.listdir("/proc/self/task")) > 1:
            os._exit(EXIT_WRONG_TEMPLATE)
        with with_mounts(worker_policy(worker), worker.mounts) as policy:
            sandbox.narrow(policy)
        boot.enter_folders(worker, worker.private_variables)
        if missed.names & _own_modules(worker):
            os._exit(EXIT_WRONG_TEMPLATE)  # A library looked for one, and has done without.
        if worker.layered and worker.virtualenv:
            # Not `addsitedir`, which would run the libraries' .pth files a second time.
            boot.enter_virtualenv(worker.virtualenv, sys.path.append)
        _renew()
        os.write(2, printed)  # As the libraries would have, in this worker.
        import_module("par_worker._process.main").run_worker(worker, link)

    if problem is None:
        serve_forks(requests, become_worker)


def _own_modules(worker: WorkerSpec) -> set[str]:
    folders = import_roots(Path(worker.package))
    if worker.layered and worker.virtualenv:
        folders.append(site_packages(Path(worker.virtualenv)))
    return {name.partition(".")[0] for folder in folders for name in os.listdir(folder)}


def _confine(spec: TemplateSpec) -> None:
    die_with_parent(spec.supervisor_pid)
    if spec.snapshot:
        use_snapshot(spec.snapshot)
    set_mark(spec.mark)
    for path in spec.join_files:
        Path(path).write_text("0")
    os.chdir(spec.temp)
    with with_mounts(template_policy(spec), spec.mounts) as policy:
        sandbox.confine(policy)


def _load(spec: TemplateSpec) -> str | None:
    """Import the libraries. Returns why the result can't be forked, if so."""
    held = _shared_with_forks()
    os.environ.update(spec.variables)
    time.tzset()
    if spec.virtualenv:
        boot.enter_virtualenv(spec.virtualenv)
    import_module("par_worker._process.warm_up").warm_up()
    if os.environ.get("PAR_LOG_FORMAT") == "json":
        # Now, since a library's logger may keep the streams that it finds.
        import_module("par_worker._process.tagged_output").tag_output()
    for name in spec.modules:
        import_module(name)
    if threading.active_count() > 1 or _native_threads():
        return "a library starts a thread as it loads"
    if _has_children():
        return "a library starts a process as it loads"
    if kept := _shared_with_forks() - held:
        return f"a library keeps {min(kept).partition(' ')[2]} open as it loads"
    return None


def _shared_with_forks() -> set[str]:
    """Open files, and memory that is mapped to be shared. Each would join agents to each other."""
    found = set()
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # The listing's own
            found.add(f"{number} {os.readlink(f'/proc/self/fd/{number}')}")
    with open("/proc/self/maps") as maps:
        found |= {f"{line.split()[0]} shared memory" for line in maps if " rw-s " in line}
    return {each for each in found if not each.endswith(("/dev/urandom", "/dev/null"))}


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _native_threads() -> bool:
    """Whether any are left after a fork, before which libraries such as OpenBLAS end theirs."""
    with warnings.catch_warnings(action="ignore"):  # Python 3.12 warns of those very threads.
        if (child := os.fork()) == 0:
            os._exit(0)
    os.waitpid(child, 0)
    others = [task for task in Path("/proc/self/task").iterdir() if task.name != str(os.getpid())]
    return any(_is_running(task) for task in others)


def _is_running(task: Path) -> bool:
    try:
        # One that was just joined is listed for a moment more, with no memory.
        has_memory = "VmSize" in (task / "status").read_text()
        return has_memory and (task / "comm").read_text().strip() not in _FORK_AWARE_THREADS
    except OSError:
        return False


def _renew() -> None:
    """Give this fork its own copy of what a few common libraries take from their process."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)
        vars(process)["ORIGINAL_DIR"] = os.getcwd()
    if spawn := sys.modules.get("multiprocessing.spawn"):
        spawn.set_executable(sys.executable)
    if rich := sys.modules.get("rich"):
        vars(rich)["_IMPORT_CWD"] = os.getcwd()


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):  # The supervisor was killed.
        given = TemplateSpec.from_json(Path(sys.argv[2]).read_bytes())
        main(socket.socket(fileno=int(sys.argv[1])), given)
