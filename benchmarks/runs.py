"""Listing and starting runs with 100,000 stored, against the same with 1,000.

Two supervisors are asked in turn, so that both meet the same noise. Exits with 1 if any median
is more than twice the small store's.
"""

import argparse
import http.client
import json
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from par_supervisor.data_folder import DataFolder
from par_supervisor.runs.changes import Changes
from par_supervisor.runs.model import RunState, Submission
from par_supervisor.settings import Settings
from par_supervisor.store.database import open_database, transaction
from par_worker.errors import AgentError

TARGET = 2.0
PAGE = 50
MANIFEST = "name: echo\nversion: 1.0.0\nexports: [{name: echo, handler: 'main:echo'}]\n"
HANDLER = "async def echo(request: dict):\n    return request\n"
REQUEST = {"agent": "echo", "export": "echo", "input": {"text": "x" * 200}}


class Server:
    def __init__(self, folder: Path, port: int) -> None:
        self.data = DataFolder(folder / "data")
        self._folder, self._port = folder, port
        self._process: subprocess.Popen[bytes] | None = None
        self.token = self.scoped_token = ""
        (folder / "echo").mkdir()
        (folder / "echo/agent.yaml").write_text(MANIFEST)
        (folder / "echo/main.py").write_text(HANDLER)

    def start(self) -> None:
        self._process = subprocess.Popen(
            [
                *(str(Path(sys.executable).with_name("par-supervisor")), "serve"),
                *("--bundled", "none", "--packages", str(self._folder / "echo")),
                *("--data-dir", str(self.data.root), "--port", str(self._port)),
                *("--worker-port-base", str(self._port + 1)),
            ],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while self._process.poll() is None:
            with suppress(OSError, AgentError):
                self.ask("GET", "/readyz")
                self.token = self.data.load_admin_token()
                return
            time.sleep(0.01)
        raise SystemExit("The supervisor did not start.")

    def close(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._process.wait()

    def ask(self, method: str, path: str, body: Any = None, token: str = "") -> bytes:
        headers = {"authorization": f"Bearer {token or self.token}"} if self.token else {}
        headers["content-type"] = "application/json"
        with closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            if reply.status >= 300:
                raise AgentError.from_json(reply.read(), reply.status)
            return reply.read()

    def fill(self, runs: int) -> None:
        """With the product's own writes. The rare kinds are the oldest, the worst for a scan."""
        made = json.loads(self.ask("POST", "/v1/tokens", {"label": "scoped", "agents": ["rare"]}))
        self.scoped_token, body = made["token"], json.dumps(REQUEST["input"]).encode()
        rare = Submission("rare", "echo", body, f"token:{made['id']}", "topic")
        self.close()
        with closing(open_database(self.data.database)) as db, transaction(db):
            db.row_factory = sqlite3.Row
            changes = Changes(db, Settings.max_run_events)
            for number in range(runs):
                common = Submission(("echo", "other")[number % 2], "echo", body, "admin")
                seq = changes.add(rare if number < PAGE else common)
                changes.move(seq, RunState.RUNNING, attempt=1, started=time.time())
                changes.move(seq, RunState.FAILED if number < PAGE else RunState.SUCCEEDED)
                changes.put(seq, "output", body)
        self.start()


def listing(query: str, scoped: bool = False) -> Callable[[Server], None]:
    def list_runs(server: Server) -> None:
        page = server.ask("GET", f"/v1/runs?{query}", token=server.scoped_token * scoped)
        assert page.count(b'"id":') == PAGE

    return list_runs


def accept(server: Server) -> str:
    return str(json.loads(server.ask("POST", "/v1/runs", REQUEST))["id"])


def complete(server: Server) -> None:
    assert b'"succeeded"' in server.ask("GET", f"/v1/runs/{accept(server)}/events")


def burst(server: Server) -> None:
    with ThreadPoolExecutor(16) as clients:
        list(clients.map(complete, [server] * 200))


def restart(server: Server) -> None:
    server.close()
    server.start()


# What is timed, and how many times.
OPERATIONS: dict[str, tuple[Callable[[Server], object], int]] = {
    "List the newest": (listing(""), 100),
    "List a late page": (listing("before=200"), 100),
    "List a common agent's": (listing("agent=echo"), 100),
    "List a rare agent's": (listing("agent=rare"), 100),
    "List a rare state": (listing("state=failed"), 100),
    "List two states": (listing("state=failed&state=succeeded"), 100),
    "List a common source": (listing("source=api"), 100),
    "List an agent's by state and source": (listing("agent=echo&state=succeeded&source=api"), 100),
    "List a rare source": (listing("source=topic"), 100),
    "List as a scoped token": (listing("", scoped=True), 100),
    "Start a run, to its 202": (accept, 100),
    "Start a run, to its end": (complete, 100),
    "200 runs from 16 clients": (burst, 3),
    "Restart the supervisor": (restart, 3),
}


def free_port(first: int) -> int:
    for port in range(first, first + 1000, 10):
        with suppress(OSError):
            for wanted in (port, port + 10_000):
                socket.create_server(("127.0.0.1", wanted)).close()
            return port
    raise SystemExit("No free port.")


def medians(operation: Callable[[Server], object], times: int, pair: list[Server]) -> list[float]:
    seconds: dict[Server, list[float]] = {server: [] for server in pair}
    for turn in range(times):
        for server in pair[:: 1 if turn % 2 else -1]:
            began = time.perf_counter()
            operation(server)
            seconds[server].append(time.perf_counter() - began)
    return [statistics.median(seconds[server]) for server in pair]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[1_000, 100_000])
    sizes = parser.parse_args().sizes
    with ExitStack() as stack:
        pair = []
        for size in sizes:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            server = stack.enter_context(closing(Server(folder, free_port(9100))))
            server.start()
            server.fill(size)
            pair.append(server)
        print(
            f"| Operation | {sizes[0]:,} stored | {sizes[1]:,} stored | Ratio |\n|---|---|---|---|"
        )
        worst = 0.0
        for name, (operation, times) in OPERATIONS.items():
            small, large = medians(operation, times, pair)
            worst = max(worst, large / small)
            cells = (name, f"{small * 1000:,.1f} ms", f"{large * 1000:,.1f} ms")
            print(f"| {' | '.join(cells)} | {large / small:.2f} |", flush=True)
        print(f"\nThe larger store is {pair[1].data.database.stat().st_size / 2**20:.0f} MiB.")
    verdict = "met" if worst <= TARGET else "missed"
    print(f"Worst ratio: {worst:.2f}. The target of {TARGET:g} is {verdict}.")
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main())
