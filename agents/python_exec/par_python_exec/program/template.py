"""The warm process that sessions are forked from. It runs no user code and holds no secret.

Its standard input is a packet socket to the worker. Each packet asks for one session and carries
that session's three streams. The template reports each start and each exit.
"""

import contextlib
import gc
import json
import os
import select
import socket
import sys

from par_python_exec.program import filters, kernel, processes, semaphores, signals
from par_python_exec.program.child import CHANNEL, Launch, fork_session
from par_worker import sandbox
from par_worker.sandbox.seccomp import compile_filter

_LANDLOCK_GUARDS_SIGNALS = 6
_LANDLOCK_GUARDS_UNIX_SOCKETS = 9


class Template:
    def __init__(self, control: socket.socket, readable: list[str]) -> None:
        self._control = control
        self._readable = readable
        self._marks: dict[int, int] = {}

    def run(self) -> None:
        exits = processes.child_exit_pipe()
        try:
            while True:
                ready, _, _ = select.select([self._control.fileno(), exits], [], [])
                if exits in ready:
                    os.read(exits, 4096)
                    self._reap()
                if self._control.fileno() in ready:
                    packet, streams, _, _ = socket.recv_fds(self._control, 65536, 3)
                    if not packet:
                        return
                    self._start(json.loads(packet), streams)
        finally:
            processes.kill_marked(set(self._marks.values()))

    def _start(self, launch: Launch, streams: list[int]) -> None:
        try:
            pid = fork_session(launch, streams, lambda: self._confine(launch))
        except OSError as error:
            self._report(mark=launch["mark"], error=str(error))
        else:
            self._marks[pid] = launch["mark"]
            self._report(mark=launch["mark"], pid=pid)

    def _confine(self, launch: Launch) -> None:
        own = [launch["folder"], launch["scratch"]]
        read = [*self._readable, *filter(None, [launch["environment"]])]
        # With `network`, the confinement that it inherits from the agent keeps it to the list.
        network = launch["network"]
        sandbox.confine(sandbox.Policy(read, own, network, sockets=own, shared_memory=False))
        if not network:
            sandbox.deny_sockets()
        support = sandbox.support()
        if support.seccomp:
            rules = list(filters.ACCOUNTING)
            if network:  # The broker makes its connections, and would allow it the agent's sockets.
                rules += filters.IP_CONNECTIONS_ONLY
            elif support.landlock_abi < _LANDLOCK_GUARDS_UNIX_SOCKETS:
                rules += filters.NO_UNIX_CONNECTIONS
            if support.landlock_abi < _LANDLOCK_GUARDS_SIGNALS:
                rules += filters.signals_only_to(os.getpid())
                signals.send_through_worker(CHANNEL)
            kernel.load_filter(compile_filter(rules))

    def _reap(self) -> None:
        for pid, mark, exit_code, cpu_seconds in processes.reap_children():
            if pid in self._marks:
                # The worker kills these too, but its own death may be what ended the session.
                processes.kill_marked({self._marks[pid]})
                self._report(mark=self._marks.pop(pid), exit_code=exit_code)
            elif mark is not None:
                self._report(mark=mark, orphan_cpu=cpu_seconds)

    def _report(self, **message: object) -> None:
        self._control.send(json.dumps(message).encode())


def main() -> None:
    kernel.adopt_orphans()
    sandbox.prepare()
    semaphores.keep_in_private_memory()
    template = Template(socket.socket(fileno=0), readable=[*sandbox.library_paths(), *sys.argv[1:]])
    # Garbage collection in a session would write to, and so copy, every page shared with us.
    gc.disable()
    gc.freeze()
    with contextlib.suppress(ConnectionError):
        template.run()
