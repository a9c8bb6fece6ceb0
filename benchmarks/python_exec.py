"""python-exec through the public port, beside ipykernel with jupyter_client.

Run it with `make bench-python-exec`. It exits with 1 if a ratio misses its target.
"""

import contextlib
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil
from jupyter_client import KernelManager  # type: ignore[import-not-found]

SESSIONS = 10
WARM_ROUNDS = 10
CALLS_PER_ROUND = 50
START_PATIENCE = 300


class PythonExec:
    def __init__(self, port: int) -> None:
        self._http = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        self._sessions = 0

    def execute(self, code: str, session: int) -> Any:
        body = json.dumps({"code": code, "session_id": str(session)}).encode()
        headers = {"Content-Type": "application/json"}
        try:
            self._http.request("POST", "/agents/python-exec/exports/execute", body, headers)
            answer = json.load(self._http.getresponse())
        except OSError:
            self._http.close()
            raise
        if not answer.get("success"):
            raise RuntimeError(answer)
        return answer["result"]

    def first_result(self) -> None:
        self._sessions += 1
        assert self.execute("1 + 1", self._sessions) == 2

    def warm_call(self) -> None:
        assert self.execute("1 + 1", 1) == 2

    def pids(self) -> set[int]:
        """The sessions, and the template whose pages they share."""
        code = "import os; os.getpid(), os.getppid()"
        return {pid for n in range(self._sessions) for pid in self.execute(code, n + 1)}


class Jupyter:
    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self._cleanup = cleanup
        self._kernels: list[tuple[Any, Any]] = []

    def first_result(self) -> None:
        manager = KernelManager()
        manager.start_kernel(stderr=subprocess.DEVNULL)
        self._cleanup.callback(manager.shutdown_kernel, now=True)
        client = manager.client()
        client.start_channels()
        self._cleanup.callback(client.stop_channels)
        self._kernels.append((manager, client))
        # Not wait_for_ready(), whose fixed pauses would flatter the comparison.
        reply = client.execute("", user_expressions={"sum": "1 + 1"}, reply=True, timeout=60)
        assert reply["content"]["user_expressions"]["sum"]["data"]["text/plain"] == "2"

    def warm_call(self) -> None:
        messages: list[Any] = []
        self._kernels[0][1].execute_interactive("1 + 1", output_hook=messages.append, timeout=60)
        assert any(message["content"].get("data") == {"text/plain": "2"} for message in messages)

    def pids(self) -> set[int]:
        return {manager.provisioner.pid for manager, _ in self._kernels}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def supervised(command: str, data: str) -> Iterator[PythonExec]:
    port = free_port()
    flags = [f"--port={port}", f"--grpc-port={free_port()}", f"--data-dir={data}"]
    with subprocess.Popen([command, "serve", "--bundled=python-exec", *flags], stdout=2) as server:
        try:
            agent = PythonExec(port)
            give_up = time.monotonic() + START_PATIENCE
            while True:
                try:
                    agent.execute("1", 0)
                    break
                except (OSError, RuntimeError):
                    if server.poll() is not None or time.monotonic() > give_up:
                        raise
                    time.sleep(0.2)
            yield agent
        finally:
            server.terminate()


def milliseconds(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def take_turns(works: list[Callable[[], None]], rounds: int, repeats: int) -> list[float]:
    """The median time of each. They alternate, so that noise falls on both alike."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            taken.extend(milliseconds(work) for _ in range(repeats))
    return [statistics.median(taken) for taken in times]


def mebibytes_each(pids: set[int]) -> float:
    return sum(psutil.Process(pid).memory_full_info().pss for pid in pids) / SESSIONS / 2**20


def main(supervisor_command: str) -> int:
    with contextlib.ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        os.environ.update(IPYTHONDIR=f"{folder}/ipython", JUPYTER_DATA_DIR=f"{folder}/jupyter")
        ours = cleanup.enter_context(supervised(supervisor_command, f"{folder}/par"))
        peer = Jupyter(cleanup)
        first = take_turns([ours.first_result, peer.first_result], SESSIONS, 1)
        memory = [mebibytes_each(ours.pids()), mebibytes_each(peer.pids())]
        warm = take_turns([ours.warm_call, peer.warm_call], WARM_ROUNDS, CALLS_PER_ROUND)
    rows = [
        ("A new session's first result", "ms", first, 0.1),
        ("A warm call", "ms", warm, 0.3),
        ("An empty session's memory (PSS)", "MiB", memory, 0.25),
    ]
    print("| | python-exec | ipykernel | Ratio | Target |\n|---|---|---|---|---|")
    for label, unit, (own, other), target in rows:
        verdict = f"{target}: {'met' if own / other <= target else 'MISSED'}"
        print(
            f"| {label} | {own:.2f} {unit} | {other:.2f} {unit} | {own / other:.3f} | {verdict} |"
        )
    return int(any(own / other > target for _, _, (own, other), target in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
