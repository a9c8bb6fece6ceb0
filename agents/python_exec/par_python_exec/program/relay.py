"""A container's first process: starts one session and carries its streams over stdin and stdout."""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import time

from par_python_exec.program import frames, kernel, processes
from par_python_exec.program.child import Launch, fork_session

_MEASURE_EVERY = 0.1
_PIPE_SIZE = 65536


class Relay:
    def __init__(self, launch: Launch, seccomp_filter: bytes) -> None:
        self._mark = launch["mark"]
        self._meter = processes.Meter()
        self._from_worker = frames.FrameReader()
        self._exits = processes.child_exit_pipe()
        self._channel, session_end = socket.socketpair()
        stdout, stderr = os.pipe(), os.pipe()
        # In this order, so that a call's output reaches the worker ahead of its reply.
        self._sources = {
            stdout[0]: frames.STDOUT,
            stderr[0]: frames.STDERR,
            self._channel.fileno(): frames.CHANNEL,
        }
        streams = (session_end.detach(), stdout[1], stderr[1])
        self._pid = fork_session(launch, streams, lambda: kernel.load_filter(seccomp_filter))

    def run(self) -> None:
        next_measure = 0.0
        try:
            while True:
                watched = [0, self._exits, *self._sources]
                ready, _, _ = select.select(watched, [], [], _MEASURE_EVERY)
                self._forward_output()
                if 0 in ready and not self._handle_worker_frames():
                    return
                if self._exits in ready and self._session_ended():
                    return
                if time.monotonic() >= next_measure:
                    next_measure = time.monotonic() + _MEASURE_EVERY
                    self._report_usage()
        finally:
            processes.kill_marked({self._mark})

    def _forward_output(self) -> None:
        ready, _, _ = select.select(list(self._sources), [], [], 0)
        for descriptor, kind in list(self._sources.items()):
            if descriptor not in ready:
                continue
            if data := os.read(descriptor, _PIPE_SIZE):
                _send(frames.pack(kind, data))
            else:
                del self._sources[descriptor]

    def _handle_worker_frames(self) -> bool:
        data = os.read(0, _PIPE_SIZE)
        for kind, payload in self._from_worker.feed(data):
            with contextlib.suppress(OSError):  # the session has died, which is reported next
                if kind == frames.INTERRUPT:
                    os.killpg(self._pid, signal.SIGINT)
                else:
                    self._channel.sendall(payload)
        return bool(data)

    def _session_ended(self) -> bool:
        os.read(self._exits, 4096)
        for pid, _, exit_code, cpu_seconds in processes.reap_children():
            if pid == self._pid:
                self._forward_output()
                _send(frames.pack_json(frames.EXIT, exit_code))
                return True
            self._meter.cpu_of_dead_orphans += cpu_seconds
        return False

    def _report_usage(self) -> None:
        meter = self._meter
        meter.measure(processes.find_marked({self._mark}).get(self._mark, []))
        _send(frames.pack_json(frames.USAGE, [meter.memory, meter.tasks, meter.cpu_seconds]))


def _send(frame: bytes) -> None:
    while frame:
        frame = frame[os.write(1, frame) :]


def main() -> None:
    kernel.adopt_orphans()
    kernel.refuse_tracing()  # the session has our user id, and could otherwise open our streams
    filters, launch = map(json.loads, sys.argv[1:])
    with contextlib.suppress(ConnectionError):
        Relay(launch, bytes.fromhex(filters[os.uname().machine])).run()
