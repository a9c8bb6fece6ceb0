"""The soak: python -m benchmarks.scale.soak [--minutes 15]"""

import argparse
import os
import select
import signal
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import command, machine
from benchmarks.harness.errors import expect
from benchmarks.harness.figures import Figure, Series, Target
from benchmarks.harness.report import Report
from benchmarks.harness.supervisor import Supervisor
from benchmarks.harness.timing import wait_until
from benchmarks.scale.soak.agents import CHURNED, PROGRAM, STEADY, probe, program
from benchmarks.scale.soak.gauges import GAUGES
from benchmarks.scale.soak.traffic import Outcomes, flowing
from benchmarks.scale.soak.verdicts import Span, explained_by_kill, rise

# Low enough that logs and stored runs reach their caps in the first minute.
_RETENTION = ("--max-log=64KB", "--max-stored-runs=500")
_PAUSE = 3.0
_SHOWN_FAILURES = 10


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="how long it runs (default: 15)")
    parser.add_argument("--out", type=Path, help="where to save the JSON")
    options = parser.parse_args()
    report = Report("soak", machine.conditions())
    report.series = [Series(g.key, f"Soak: {g.title}", "minutes", g.unit) for g in GAUGES]
    kills: list[Span] = []
    reloads = 0
    with Supervisor(*_RETENTION) as par:
        for built in (probe(CHURNED), probe(STEADY), program()):
            par.deploy(built)
        report.conditions |= par.protections(STEADY)
        steady = _worker(par, STEADY)
        with flowing(par) as outcomes:
            began = time.monotonic()
            while time.monotonic() - began < options.minutes * 60:
                par.deploy(probe(CHURNED, f"1.{len(kills)}"))
                par.deploy(program(f"1.{len(kills)}"))
                # Only in the first third, since a new supervisor would hide what an old one leaks.
                if time.monotonic() - began < options.minutes * 20:
                    par.http.post("/v1/reload")
                    reloads += 1
                time.sleep(_PAUSE)
                kills.append(_kill(_worker(par, CHURNED)))
                time.sleep(_PAUSE)
                wait_until(partial(_is_steady, par), "the old workers to end")
                for gauge, series in zip(GAUGES, report.series, strict=True):
                    series.add("PAR", (time.monotonic() - began) / 60, gauge.read(par))
        expect(_worker(par, STEADY), steady, "The pid of the worker that was left alone")
    report.conditions |= {
        "soak": f"{options.minutes:g} minutes, {2 * len(kills)} upgrades, {len(kills)} kills, "
        f"{reloads} reloads",
        "answered": ", ".join(f"{count:,} {kind}" for kind, count in outcomes.answered.items()),
        "retention": " ".join(_RETENTION),
    }
    report.figures = _losses(outcomes, kills)
    for gauge, series in zip(GAUGES, report.series, strict=True):
        samples, flat = {"PAR": [rise(series.lines["PAR"])]}, Target("at most", gauge.allowance)
        title = f"Soak: rise in {gauge.title}"
        report.figures.append(Figure(f"{gauge.key}-rise", title, gauge.unit, samples, [flat]))
    return report.finish(options.out)


def _worker(par: Supervisor, agent: str) -> int:
    return int(wait_until(lambda: par.status(agent)["workers"], f"a worker of {agent}")[0]["pid"])


def _is_steady(par: Supervisor) -> bool:
    statuses = map(par.status, (CHURNED, PROGRAM))
    return all(status["workers"] and not status["draining"] for status in statuses)


def _kill(pid: int) -> Span:
    process = os.pidfd_open(pid)
    try:
        sent = time.monotonic()
        signal.pidfd_send_signal(process, signal.SIGKILL)
        select.select([process], [], [])
        return sent, time.monotonic()
    finally:
        os.close(process)


def _losses(outcomes: Outcomes, kills: list[Span]) -> list[Figure]:
    lost = [failure for failure in outcomes.failures if not explained_by_kill(failure, kills)]
    for failure in lost[:_SHOWN_FAILURES]:
        since = min((failure.began - dead for _, dead in kills if dead < failure.began), default=0)
        when = f"{since:.4f} s after the last kill" if since else "before any kill"
        print(f"Lost, of the {failure.kind}, begun {when}: {failure.cause}", file=sys.stderr)
    killed = Figure("killed", "Soak: calls that failed on a worker as it was killed", "")
    killed.add("PAR", len(outcomes.failures) - len(lost))
    title = "Soak: calls lost to an upgrade, a reload or anything else"
    return [Figure("lost", title, "", {"PAR": [len(lost)]}, [Target("at most", 0)]), killed]


if __name__ == "__main__":
    command.run(main)
