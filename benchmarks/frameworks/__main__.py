"""Wakes and memory of agents on real frameworks, beside uvicorn with the same code."""

import argparse
import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.frameworks.agents import TITLES, agent_package, by_hand, check_answer, supervisor
from benchmarks.harness import command, machine
from benchmarks.harness.errors import expect
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.processes import pss_mib, tree
from benchmarks.harness.report import Report
from benchmarks.harness.supervisor import Supervisor, export_path
from benchmarks.harness.timing import turns, wait_until
from benchmarks.scale import fleet

PAR, FIRST, PEER = "PAR", "PAR, first workers", "uvicorn"
_CALLS_PER_AGENT = 50


def wake(par: Supervisor, framework: str, rounds: int) -> Figure:
    title = f"{TITLES[framework]}: an idle agent's first answer"
    figure = Figure(f"wake-{framework}", title, "ms", targets=[Target("at most", 0.1, PEER)])
    par.deploy(agent_package(framework, "sleeper", idle_timeout="0.2s"))
    wait_until(lambda: par.status("sleeper")["template"]["ready"], "its template")
    for side in turns([PAR, PEER], rounds):
        fleet.wait_for_all(par, "idle", 1)
        began = time.perf_counter()
        if side == PAR:
            check_answer(par.http, export_path("sleeper", "answer"))
            figure.add(PAR, (time.perf_counter() - began) * 1000)
            continue
        with by_hand(framework, par.folder / "uvicorn.log") as (client, _):
            check_answer(client, "/answer")
            figure.add(PEER, (time.perf_counter() - began) * 1000)
    par.remove("sleeper")
    return figure


def memory(par: Supervisor, framework: str, count: int) -> Figure:
    title = f"{TITLES[framework]}: PSS for each of {count} agents, template included"
    figure = Figure(f"memory-{framework}", title, "MiB", {PAR: []}, [Target("at most", 0.3, PEER)])
    names, before = fleet.names(count), pss_mib(tree(par.pid))

    def measure(side: str) -> None:
        for name in names * _CALLS_PER_AGENT:
            check_answer(par.http, export_path(name, "answer"))
        fleet.wait_for_all(par, "running", count)
        figure.add(side, (pss_mib(tree(par.pid)) - before) / count)

    fleet.deploy_all(par, (agent_package(framework, name) for name in names))
    wait_until(lambda: all(par.status(name)["template"]["ready"] for name in names), "a template")
    measure(FIRST)
    for name in names:
        expect(par.http.post(f"/v1/agents/{name}/restart")["workers"][0]["forked"], True, "A fork")
    measure(PAR)
    for name in names:
        par.remove(name)
    with ExitStack() as stack:
        log = par.folder / "uvicorn.log"
        peers = [stack.enter_context(by_hand(framework, log)) for _ in names]
        for client, _ in peers * _CALLS_PER_AGENT:
            check_answer(client, "/answer")
        figure.add(PEER, sum(pss_mib(tree(pid)) for _, pid in peers) / count)
    return figure


def measure(framework: str, options: argparse.Namespace, report: Report) -> Iterator[Figure]:
    with supervisor() as par:
        par.deploy(fleet.probe("first"))
        report.conditions |= par.protections("first")
        par.remove("first")
        yield wake(par, framework, options.rounds)
        yield memory(par, framework, options.agents)


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench-frameworks ARGS=", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--rounds", type=int, default=7, help="wakes on each side")
    parser.add_argument("--agents", type=int, default=20, help="agents whose memory is measured")
    options = parser.parse_args()
    report = Report("frameworks", machine.conditions())
    for framework in options.only:
        report.figures += measure(framework, options, report)
    return report.finish()


if __name__ == "__main__":
    command.run(main)
