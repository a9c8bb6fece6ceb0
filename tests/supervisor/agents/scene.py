"""Deploys the probe agent, and observes it from outside."""

import contextlib
import itertools
import os
import re
import signal
import tempfile
from concurrent.futures import Future
from pathlib import Path
from threading import Thread

import psutil
import yaml

from tests.support.supervisor import Supervisor, wait_until, write_agent

PROBE = Path(__file__).with_name("probe.py").read_text()
EXPORTS = re.findall(r"^(?:async )?def (\w+)", PROBE, re.MULTILINE)
WITHOUT_CGROUPS = {"PAR_DISABLE_KERNEL_FEATURES": "cgroups"}

# Things to do at import.
BROKEN = "import no_such_library"
GATED = """
import os, pathlib, time
if os.path.exists("gate"):
    pathlib.Path(f"at-gate-{os.getpid()}").touch()
while os.path.exists("gate"):
    time.sleep(0.01)
if os.path.exists("poison"):
    raise SystemExit("poisoned")
"""

_serials = itertools.count(1)


def write_probe(folder, name, version="1", at_import="", **manifest):
    exports = [{"name": export, "handler": f"main:{export}"} for export in EXPORTS]
    text = yaml.safe_dump({"name": name, "version": str(version), "exports": exports, **manifest})
    return write_agent(folder, text, f"import at_import\n{PROBE}", {"at_import.py": at_import})


def in_background(function, *arguments, **keywords):
    result = Future()

    def run():
        try:
            result.set_result(function(*arguments, **keywords))
        except BaseException as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_gone(*pids):
    wait_until(lambda: not any(map(is_alive, pids)), message=lambda: f"one of {pids} lives")


def template_of(process):
    for child in psutil.Process(process.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "template" in " ".join(child.cmdline()):
                return child.pid
    return None


class Held:
    """A call that stays in flight until it is released."""

    def __init__(self, agent, through=None, **input):
        input["label"] = str(next(_serials))
        self._file = agent.workspace / f"held-{input['label']}"
        if through:
            self.reply = in_background(
                through.call, "relay", agent=agent.name, export="hold", input=input
            )
        else:
            self.reply = in_background(agent.call, "hold", **input)
        self.pid = int(wait_until(lambda: self._file.exists() and self._file.read_text()))

    def release(self):
        self._file.unlink()
        return self.reply.result(60)


class Probe:
    def __init__(self, sup: Supervisor, name=None):
        self.sup = sup
        self.name = name or f"probe-{next(_serials)}"
        self.workspace = sup.workspace(self.name)

    def write(self, version="1", at_import="", **manifest):
        folder = tempfile.mkdtemp(dir=self.sup.folder)
        return write_probe(folder, self.name, version, at_import, **manifest)

    def deploy(self, *arguments, **manifest):
        self.sup.deploy(self.write(*arguments, **manifest))
        return self

    def try_deploy(self, *arguments, **manifest):
        return self.sup.try_deploy(self.write(*arguments, **manifest))

    def call(self, export_name="who", /, **input):
        return self.sup.call(self.name, export_name, input)

    def result(self, export_name="who", /, **input):
        return self.sup.result(self.name, export_name, input)

    def act(self, action):
        return self.sup.act(self.name, action)

    def try_to(self, action):
        return self.sup.http.post(f"/v1/agents/{self.name}/{action}")

    def configure(self, changes):
        return self.sup.configure(self.name, changes)

    def remove(self):
        return self.sup.http.delete(f"/v1/agents/{self.name}", params={"purge": True})

    @property
    def status(self):
        return self.sup.status(self.name)

    @property
    def logs(self):
        return self.sup.logs(self.name)

    @property
    def pids(self):
        return [worker["pid"] for worker in self.status["workers"]]

    def wait_for(self, *states):
        return self.sup.wait_for_state(self.name, *states)

    def wait_for_restarts(self, count):
        wait_until(lambda: self.status["restarts"] >= count, message=lambda: self.status)
        return self.wait_for("running")

    def kill(self, pid=None):
        pid = pid or self.pids[0]
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: pid not in self.pids)
        return pid

    @contextlib.contextmanager
    def gate(self):
        """Holds GATED workers in their import. Yields a way to wait for the pid of the next."""
        self.workspace.mkdir(exist_ok=True)
        (self.workspace / "gate").touch()

        def arrival():
            file = wait_until(lambda: next(self.workspace.glob("at-gate-*"), None))
            file.unlink()
            return int(file.name.rpartition("-")[2])

        try:
            yield arrival
        finally:
            (self.workspace / "gate").unlink(missing_ok=True)

    @contextlib.contextmanager
    def ticking(self):
        """The lines of an endless stream that has begun."""
        with self.sup.http.stream("POST", f"/agents/{self.name}/exports/ticks") as reply:
            lines = reply.iter_lines()
            assert next(lines) == "data: 0"
            yield lines


def assert_no_fault(sup):
    """The supervisor's output may show agents' tracebacks, but none of its own."""
    output = sup.output()
    assert not re.search(r'File ".*/par_supervisor/|never (retrieved|awaited)', output), output
