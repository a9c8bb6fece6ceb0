"""Run a module's trials, each in a newly confined process beside a supervisor and another agent.

The trials run in an interpreter of their own: pytest's may have threads, and can't change user.
"""

import contextlib
import ctypes
import errno
import functools
import importlib
import json
import os
import pwd
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

from par_worker import sandbox
from par_worker.sandbox import marks
from par_worker.sandbox.broker import Broker

USERS = ["root", "nobody"] if os.geteuid() == 0 else ["self"]
libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_DUMPABLE, _PR_SET_PTRACER, _ANYONE = 4, 0x59616D61, ctypes.c_long(-1)


@dataclass
class Scene:
    package: Path
    workspace: Path
    peers: Path
    elsewhere: Path
    supervisor: int
    other_agent: int
    mark: int
    policy: sandbox.Policy | None

    def confine(self):
        if self.policy:
            sandbox.confine(self.policy)

    def deny_sockets(self):
        if self.policy and not self.policy.network:
            sandbox.deny_sockets()


def trials_of(module):
    """A trial takes the scene. If it has a `yield`, what comes before runs unconfined."""
    return {
        name: function
        for name, function in vars(module).items()
        if callable(function)
        and getattr(function, "__module__", None) == module.__name__
        and not name.startswith("_")
    }


def needs(abi=1, broker=False, optional=False):
    """The Landlock ABI a trial's result rests on; optional if some kernels lack the call."""

    def note(trial):
        trial.abi, trial.broker, trial.optional = abi, broker, optional
        return trial

    return note


@functools.cache
def outcomes(module, user, mode, disabled=""):
    """By trial: "ok", an errno or a traceback. Modes: open, confined, no-broker, offline."""
    finished = subprocess.run(
        [sys.executable, "-m", __name__, module.__name__, user, mode],
        env=os.environ | {"PAR_DISABLE_KERNEL_FEATURES": disabled},
        capture_output=True,
        text=True,
        timeout=150,
        cwd=Path(__file__).parents[3],
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])


def checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), "failed")
    return result


def become(user):
    if user == "nobody":
        account = pwd.getpwnam(user)
        os.setgroups([])
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
        libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)  # as it would be had nobody started it


@contextlib.contextmanager
def bystander(setup):
    ready, done = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.setsid()
            os.close(done[1])
            libc.prctl(_PR_SET_PTRACER, _ANYONE, 0, 0, 0)  # so that Yama doesn't fail the controls
            setup()
            os.write(ready[1], b"+")
            os.read(done[0], 1)
        finally:
            os._exit(0)
    os.close(ready[1])
    assert os.read(ready[0], 1)
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        for descriptor in (ready[0], *done):
            os.close(descriptor)


def _attempt(trial, scene):
    try:
        os.setsid()
        marks.set_mark(scene.mark)
        os.chdir(scene.workspace)
        os.environ.update(HOME=str(scene.workspace), TMPDIR=str(scene.workspace))
        tempfile.tempdir = None
        if trial.__code__.co_flags & 0x20:  # a generator
            steps = trial(scene)
            next(steps)
            scene.confine()
            next(steps, None)
        else:
            scene.confine()
            trial(scene)
    except OSError as error:
        return errno.errorcode.get(error.errno) or traceback.format_exc()
    except BaseException:
        return traceback.format_exc()
    return "ok"


def run_trial(trial, scene):
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        os.write(writing, _attempt(trial, scene).encode()[-4000:])
        os._exit(0)
    os.close(writing)
    status = os.waitpid(pid, 0)[1]
    marks.kill_marked(lambda mark: mark == scene.mark)
    with open(reading) as result:
        return result.read() or f"exit {os.waitstatus_to_exitcode(status)}"


def make_scene(top, mode, broker, supervisor, other_agent):
    package, workspace, peers, elsewhere = folders = [top / name for name in ("p", "w", "s", "w2")]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "file").write_text("text")
        (folder / "file").chmod(0o644)
    policy = sandbox.Policy(
        read=[*sandbox.library_paths(), str(package)],
        write=[str(workspace)],
        network=mode != "offline",
        sockets=[str(peers)],
        broker=None if mode == "no-broker" else broker.path,
    )
    mark = os.getpid() * 10 + 1
    policy = None if mode == "open" else policy
    return Scene(package, workspace, peers, elsewhere, supervisor, other_agent, mark, policy)


def _be_supervisor():
    socket.create_server(f"\0par-test-{os.getpid()}", family=socket.AF_UNIX).detach()


def _be_other_agent():
    marks.set_mark(os.getppid() * 10 + 2)
    sandbox.confine(sandbox.Policy(read=[], write=[]))


def main(module, user, mode):
    trials = trials_of(importlib.import_module(module))
    sandbox.prepare()
    become(user)
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as top,
        bystander(_be_supervisor) as supervisor,
        bystander(_be_other_agent) as other_agent,
        contextlib.closing(Broker(f"{top}/broker")) as broker,
    ):
        results = {
            name: run_trial(
                trial, make_scene(Path(top, str(n)), mode, broker, supervisor, other_agent)
            )
            for n, (name, trial) in enumerate(trials.items())
        }
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
