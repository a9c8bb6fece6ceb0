"""The `subprocess` executor: each session is a confined fork of a small template."""

import asyncio
import contextlib
import json
import logging
import os
import signal
import site
import socket
import subprocess
import sys
from pathlib import Path

from par_python_exec.executors.base import PACKAGE, Executor, program_arguments
from par_python_exec.executors.interpreter import Failure, Interpreter, crash
from par_python_exec.folder import Folder
from par_python_exec.models import Isolation
from par_python_exec.program import processes
from par_python_exec.program.child import Launch
from par_python_exec.settings import Settings
from par_worker import AgentError, AgentInfo, sandbox

_PASSED_VARIABLES = ("PATH", "TZ", "LD_LIBRARY_PATH", "PAR_DISABLE_KERNEL_FEATURES")
_START_TIMEOUT = 30
log = logging.getLogger(__name__)


class ForkedInterpreter(Interpreter):
    def __init__(self, settings: Settings, mark: int) -> None:
        super().__init__(settings)
        self.mark = mark
        self.pid: asyncio.Future[int | None] = self._loop.create_future()

    def end(self, failure: Failure) -> None:
        if not self.pid.done():
            self.pid.set_result(None)
        super().end(failure)

    def _interrupt(self) -> None:
        if pid := self.pid.result():
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGINT)

    def _pass_signal(self, pid: int, number: int) -> None:
        with contextlib.suppress(OSError, OverflowError):
            if processes.read_mark(pid) == self.mark:
                os.kill(pid, number)

    async def _destroy(self) -> None:
        for pause in processes.kill_in_rounds({self.mark}):
            await asyncio.sleep(pause)


class ForkExecutor(Executor):
    def __init__(self, settings: Settings, agent: AgentInfo, readable: list[str]) -> None:
        super().__init__(settings, agent)
        self._readable = [str(PACKAGE), *readable]
        self._interpreters: dict[int, ForkedInterpreter] = {}
        self._template: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._starting = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self.isolation = _isolation_here(agent)
        if self.isolation.runs_code:
            self._template_socket()

    async def start(self, folder: Folder, environment: Path | None) -> Interpreter:
        if not self.isolation.runs_code:
            message = (
                f"This kernel can't sandbox code. {' '.join(self.isolation.missing)} "
                "To run code anyway, start the supervisor with --isolation best-effort "
                "(standalone: set PAR_ISOLATION=best-effort)."
            )
            raise AgentError("isolation_unavailable", message, 503)
        async with self._starting:  # one request at a time, so the template's socket never fills
            for _ in range(2):  # the first try may find the template dead
                launch = self._launch(folder)
                launch["environment"] = str(environment) if environment else None
                launch["network"] = bool(self.agent.hosts)
                interpreter = await self._fork(launch)
                if interpreter.ended_by is None:
                    return interpreter
                cause = interpreter.ended_by.message
        message = f"Can't start a session. {cause} Try again, or see the agent's log."
        raise AgentError("session_not_started", message, 503)

    def measure(self) -> None:
        self._interpreters = {
            mark: interpreter
            for mark, interpreter in self._interpreters.items()
            if not interpreter.ended_by
        }
        found = processes.find_marked(self._interpreters)
        for mark, interpreter in self._interpreters.items():
            pids = found.get(mark, [])
            if len(pids) > self.settings.max_processes:
                interpreter.meter.tasks = len(pids)  # measuring each would delay stopping them
            else:
                interpreter.meter.measure(pids)

    async def close(self) -> None:
        self._drop_template()

    async def _fork(self, launch: Launch) -> ForkedInterpreter:
        interpreter = ForkedInterpreter(self.settings, launch["mark"])
        channel, session_end = socket.socketpair()
        stdout, stderr = os.pipe(), os.pipe()
        interpreter.connect(channel.detach(), stdout=stdout[0], stderr=stderr[0])
        streams = [session_end.detach(), stdout[1], stderr[1]]
        try:
            socket.send_fds(self._template_socket(), [json.dumps(launch).encode()], streams)
            self._interpreters[interpreter.mark] = interpreter
        except OSError as error:
            self._drop_template()
            interpreter.end(Failure("SessionCrashed", f"The template failed: {error}."))
        finally:
            for descriptor in streams:
                os.close(descriptor)
        await asyncio.wait([interpreter.pid], timeout=_START_TIMEOUT)
        if not interpreter.pid.done():
            self._drop_template()
        return interpreter

    def _template_socket(self) -> socket.socket:
        if self._template is None:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            passed = {name: os.environ[name] for name in _PASSED_VARIABLES if name in os.environ}
            passed["PYTHONUSERBASE"] = site.getuserbase()
            with theirs:
                # Popen uses vfork and exec. uvloop would fork this process, which serves gRPC.
                process = subprocess.Popen(
                    [sys.executable, *program_arguments("template"), *self._readable],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    cwd="/",
                    env=passed | self._program_environment(),
                    start_new_session=True,
                )
            ours.setblocking(False)
            self._loop.add_reader(ours.fileno(), self._read_report, ours)
            self._template = process, ours
        return self._template[1]

    def _read_report(self, control: socket.socket) -> None:
        try:
            packet = control.recv(4096)
        except BlockingIOError:
            return
        except OSError:
            packet = b""
        if not packet:
            log.warning("The session template ended. The next new session starts another.")
            self._drop_template()
            return
        report = json.loads(packet)
        interpreter = self._interpreters.get(report["mark"])
        if interpreter is None or interpreter.ended_by:
            return
        if "pid" in report:
            interpreter.pid.set_result(report["pid"])
        elif "orphan_cpu" in report:
            interpreter.meter.cpu_of_dead_orphans += report["orphan_cpu"]
        elif "exit_code" in report:
            interpreter.end(crash(report["exit_code"]))
        else:
            interpreter.end(Failure("SessionCrashed", f"The fork failed: {report['error']}."))

    def _drop_template(self) -> None:
        """Kills the template. Running sessions carry on, as each has its own connection to us."""
        if self._template is None:
            return
        (process, control), self._template = self._template, None
        process.kill()
        process.wait()
        self._loop.remove_reader(control.fileno())
        control.close()
        for interpreter in self._interpreters.values():
            if not interpreter.pid.done():
                interpreter.end(Failure("SessionCrashed", "The template ended."))


def _isolation_here(agent: AgentInfo) -> Isolation:
    support = sandbox.support()
    mechanisms, missing = ["process", "rlimits"], []
    if support.landlock_abi:
        mechanisms.append("landlock")
    else:
        missing.append(
            "Without Landlock, code can read and change whatever this user can, "
            "other sessions included."
        )
    if support.seccomp:
        mechanisms.append("seccomp")
    else:
        missing.append("Without seccomp, code can use the network and evade its limits.")
    return Isolation(
        executor="subprocess",
        mechanisms=mechanisms,
        missing=missing,
        runs_code=not missing or agent.isolation == "best-effort",
    )
