"""Steps a second beside DBOS on SQLite; the cost of waiting runs; and how replay time grows.

Both sides use WAL with synchronous = FULL, on the same disk. Exits with 1 if a target is missed.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import machine
from benchmarks.harness.command import run
from benchmarks.harness.errors import expect
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.processes import cores_used, pss_mib, tree
from benchmarks.harness.report import Report
from benchmarks.harness.supervisor import Supervisor, export_path, package
from benchmarks.harness.timing import milliseconds, turns, wait_until

HERE = Path(__file__).parent
PEER_PYTHON = HERE.parents[1] / ".venv-dbos/bin/python"
CLIENTS = 50
MANIFEST = """
name: counter
version: 1.0.0
idle_timeout: 2s
exports:
  - {name: count, handler: main:count, durable: true}
  - {name: wait, handler: main:wait, durable: true}
"""
HANDLERS = """
from par_worker import Context

async def double(number):
    return {"double": 2 * number}

async def count(steps: int, ctx: Context):
    return sum([(await ctx.run.step("double", double, n))["double"] for n in range(steps)])

async def wait(ctx: Context, steps: int = 0):
    await count(steps, ctx)
    return await ctx.run.ask("go", "Go on?", schema=bool, timeout=86400)
"""


def call(server: Supervisor, export: str, request: dict[str, int], times: int = 1) -> Any:
    with closing(server.client()) as client:
        for _ in range(times):
            reply = client.post(export_path("counter", export), request)
    return reply


def count_in_par(server: Supervisor, runs: int, steps: int) -> float:
    began = time.perf_counter()
    with ThreadPoolExecutor(runs) as clients:
        results = list(clients.map(lambda _: call(server, "count", {"steps": steps}), range(runs)))
    expect(results, [steps * (steps - 1)] * runs, "PAR's results")
    return time.perf_counter() - began


@contextmanager
def dbos() -> Iterator[Callable[[int, int], float]]:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(PEER_PYTHON), str(HERE / "peer.py.tmpl"), f"{folder}/dbos.sqlite"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=folder) as peer:

            def count(runs: int, steps: int) -> float:
                assert peer.stdin and peer.stdout
                print(runs, steps, file=peer.stdin, flush=True)
                expect(bool(line := peer.stdout.readline()), True, "Whether DBOS answered")
                return float(line)

            yield count


def step_rates(server: Supervisor, rounds: int) -> Iterator[Figure]:
    with dbos() as count_in_dbos:
        sides: dict[str, Callable[[int, int], float]] = {
            "PAR": partial(count_in_par, server),
            "DBOS": count_in_dbos,
        }
        for runs, steps in ((1, 500), (CLIENTS, 40)):
            title, target = f"Steps, {runs} run(s) at once", Target("at least", 1, "DBOS")
            figure = Figure(f"steps-{runs}", title, "a second", targets=[target], better="higher")
            for name in turns(list(sides), rounds):
                sides[name](1, 1)  # Wakes it.
                figure.add(name, runs * steps / sides[name](runs, steps))
            yield figure


def replay_times(server: Supervisor, rounds: int, few: int) -> Figure:
    def finish(run_id: str) -> None:
        server.http.post(f"/v1/runs/{run_id}/answer", {"value": True})
        events = server.http.request("GET", f"/v1/runs/{run_id}/events")
        expect(b'"succeeded"' in events, True, "Whether the replay succeeded")

    target = Target("at most", 12, f"{few:,} steps")
    figure = Figure("replay", "From an answer to the run's end", "ms", targets=[target])
    for steps in turns([10 * few, few], rounds):
        waiting = call(server, "wait", {"steps": steps})
        figure.add(f"{steps:,} steps", milliseconds(partial(finish, waiting["id"])))
    return figure


def cost_of_waiting(server: Supervisor, runs: int) -> Iterator[Figure]:
    def at_rest(batch: int) -> tuple[float, float]:
        with ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(lambda _: call(server, "wait", {}, batch // CLIENTS), range(CLIENTS)))
        server.wait_for_state("counter", "idle")
        wait_until(lambda: not server.status("counter")["workers"], "its worker to end")
        return pss_mib(tree(server.pid)), cores_used(server.pid, 20)

    (memory, cores), (more_memory, more_cores) = at_rest(CLIENTS), at_rest(runs)
    title = f"added by {runs:,} waiting runs"
    added = {"PAR": [more_memory - memory]}
    yield Figure("waiting-memory", f"Memory {title}", "MiB", added, [Target("at most", 20)])
    added = {"PAR": [max(0.0, more_cores - cores)]}  # The target is two clock ticks in 20 s.
    yield Figure("waiting-cpu", f"CPU at rest {title}", "cores", added, [Target("at most", 0.001)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--waiting", type=int, default=100_000)
    parser.add_argument("--replayed", type=int, default=1_000)
    options = parser.parse_args()
    report = Report("durable", machine.conditions())
    report.conditions["DBOS"] = next(
        pin for pin in (HERE / "pins.txt").read_text().split() if pin.startswith("dbos==")
    )
    with Supervisor("--max-concurrent-runs", str(CLIENTS)) as server:
        server.deploy(package({"agent.yaml": MANIFEST, "main.py": HANDLERS}))
        report.figures += step_rates(server, options.rounds)
        report.figures.append(replay_times(server, options.rounds, options.replayed))
        report.figures += cost_of_waiting(server, options.waiting)
    return report.finish()


if __name__ == "__main__":
    run(main)
