"""Turns a fresh fork into a session."""

import contextlib
import gc
import os
import resource
import shlex
import signal
import socket
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from typing import NoReturn, TypedDict

from par_python_exec.program import kernel, signals
from par_python_exec.program.notebook import Notebook
from par_python_exec.program.serve import serve

CHANNEL = 3
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# Loads this program without putting the agent's folder on the path.
_RESTART = """
import sys, types
package = sys.modules["par_python_exec"] = types.ModuleType("par_python_exec")
package.__path__ = [sys.argv[1]]
from par_python_exec.program.restarted import main
main()
"""


class Launch(TypedDict):
    mark: int
    folder: str
    scratch: str
    environment: str | None
    """A virtual environment to run in, in place of the agent's own."""
    network: bool
    """Whether it may reach the hosts that the agent is held to."""
    data_limit: int
    file_size_limit: int


def fork_session(launch: Launch, streams: Sequence[int], confine: Callable[[], None]) -> int:
    """Starts a session on `streams` (channel, stdout, stderr), which are then closed here."""
    try:
        marked, child_end = os.pipe()
        with open(marked, "rb", 0) as waiter:
            with open(child_end, "wb", 0):
                if (pid := os.fork()) == 0:
                    _become_session(launch, streams, confine)
            waiter.read()  # the child closes its end once it can be found by its mark
        return pid
    finally:
        for descriptor in streams:
            os.close(descriptor)


def _become_session(
    launch: Launch, streams: Sequence[int], confine: Callable[[], None]
) -> NoReturn:
    status = 1
    try:
        os.setsid()
        resource.setrlimit(kernel.MARK_LIMIT, (launch["mark"], launch["mark"]))
        _set_up_descriptors(*streams)
        _enter_folder(launch["folder"], launch["scratch"])
        kernel.set_limit(resource.RLIMIT_CORE, 0)
        kernel.set_limit(resource.RLIMIT_DATA, launch["data_limit"])
        kernel.set_limit(resource.RLIMIT_FSIZE, launch["file_size_limit"])
        confine()
        if environment := launch["environment"]:
            _restart_in(environment)
        gc.enable()
        serve(socket.socket(fileno=CHANNEL), new_notebook(), launch["folder"])
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _restart_in(environment: str) -> NoReturn:
    """Become that environment's Python. The confinement, the limits and the mark all last."""
    os.environ.update(PATH=f"{environment}/bin:{_SYSTEM_PATH}", VIRTUAL_ENV=environment)
    os.environ.pop("PYTHONUSERBASE", None)
    os.set_inheritable(CHANNEL, True)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Until the new Python has its handler.
    python, package = f"{environment}/bin/python", os.path.dirname(os.path.dirname(__file__))
    os.execv(python, [python, "-P", "-c", _RESTART, package, str(int(signals.is_in_use))])


def _set_up_descriptors(channel: int, stdout: int, stderr: int) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    os.dup2(channel, CHANNEL, inheritable=False)
    os.closerange(CHANNEL + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def _enter_folder(folder: str, scratch: str) -> None:
    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.argv[:] = [""]
    del os.environ["PYTHONPATH"]
    os.environ.update(HOME=scratch, TMPDIR=scratch)
    # Without these, pytest would list the folders above this one, which the sandbox denies.
    options = [f"--rootdir={folder}", f"--confcutdir={folder}"]
    os.environ["PYTEST_ADDOPTS"] = shlex.join(options)
    if tempfile := sys.modules.get("tempfile"):
        tempfile.tempdir = None  # type: ignore[attr-defined]
    # If the kernel must kill for memory, it should pick a session before the worker.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as score:
        score.write(b"1000")


def new_notebook() -> Notebook:
    # A real __main__, so that pickle, dataclasses and multiprocessing find what cells define.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    notebook = Notebook(vars(main))

    def interrupt(number: int, frame: object) -> None:
        if notebook.interruptible:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    return notebook
