"""Listing and starting runs with 100,000 stored, against the same with 1,000.

Two supervisors are asked in turn, so that both meet the same noise. Exits with 1 if any median
is more than twice the small store's.
"""

import argparse
import json
import re
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import machine
from benchmarks.harness.command import run
from benchmarks.harness.errors import expect
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.report import Report
from benchmarks.harness.supervisor import Supervisor, package
from benchmarks.harness.timing import milliseconds, turns
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.settings import Settings
from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.model import RunState, Submission
from par_supervisor.store.database import open_database

TARGET = 2.0
PAGE = 50
MANIFEST = "name: echo\nversion: 1.0.0\nexports: [{name: echo, handler: 'main:echo'}]\n"
HANDLER = "async def echo(request: dict):\n    return request\n"
REQUEST = {"agent": "echo", "export": "echo", "input": {"text": "x" * 200}}


class Server(Supervisor):
    scoped_token = ""

    @property
    def database(self) -> Path:
        return DataFolder(self.data_dir).database

    def ask(self, method: str, path: str, body: Any = None, scoped: bool = False) -> bytes:
        """On a new connection."""
        with closing(self.client(self.scoped_token if scoped else None)) as client:
            return client.request(method, path, body)

    def fill(self, runs: int) -> None:
        """With the product's own writes. The rare kinds are the oldest, the worst for a scan."""
        self.deploy(package({"agent.yaml": MANIFEST, "main.py": HANDLER}))
        made = self.http.post("/v1/tokens", {"label": "scoped", "agents": ["rare"]})
        self.scoped_token, body = made["token"], json.dumps(REQUEST["input"]).encode()
        rare = Submission("rare", "echo", body, f"token:{made['id']}", "topic")
        self.stop()
        with closing(open_database(self.database)) as db, db:
            db.execute("BEGIN")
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
        page = server.ask("GET", f"/v1/runs?{query}", scoped=scoped)
        expect(page.count(b'"id":'), PAGE, "The number of runs listed")

    return list_runs


def accept(server: Server) -> str:
    return str(json.loads(server.ask("POST", "/v1/runs", REQUEST))["id"])


def complete(server: Server) -> None:
    events = server.ask("GET", f"/v1/runs/{accept(server)}/events")
    expect(b'"succeeded"' in events, True, "Whether the run succeeded")


def burst(server: Server) -> None:
    with ThreadPoolExecutor(16) as clients:
        list(clients.map(complete, [server] * 200))


def restart(server: Server) -> None:
    server.stop()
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[1_000, 100_000])
    small, large = parser.parse_args().sizes
    if not 200 <= small < large:
        parser.error("--sizes takes the smaller first, and it must be at least 200")
    report = Report("runs", machine.conditions())
    with Server() as larger, Server() as smaller:
        larger.fill(large)
        smaller.fill(small)
        labels = {larger: f"{large:,} stored", smaller: f"{small:,} stored"}
        target = Target("at most", TARGET, labels[smaller])
        for title, (operation, times) in OPERATIONS.items():
            figure = Figure(re.sub(r"\W+", "-", title.lower()), title, "ms", targets=[target])
            for server in turns(list(labels), times):
                figure.add(labels[server], milliseconds(partial(operation, server)))
            report.figures.append(figure)
        report.conditions["the larger store"] = f"{larger.database.stat().st_size / 2**20:.0f} MiB"
    return report.finish()


if __name__ == "__main__":
    run(main)
