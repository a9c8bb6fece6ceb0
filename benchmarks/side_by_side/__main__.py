"""PAR beside its peers. Exits with 1 if a target is missed, and with 2 if the run went wrong.

The sides take turns. Ray and BentoML exist only during theirs, since at rest they would still take
CPU from the side being measured.
"""

import argparse
import dataclasses
import math
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import machine
from benchmarks.harness.command import run
from benchmarks.harness.figures import rounded
from benchmarks.harness.report import RESULTS, Report
from benchmarks.harness.timing import turns
from benchmarks.side_by_side.par import Par
from benchmarks.side_by_side.plan import MEASUREMENTS, PEERS, TOGETHER, Measurement, empty_figures
from benchmarks.side_by_side.side import Side
from benchmarks.side_by_side.work import FULL, QUICK, Effort


def compare(measurements: list[Measurement], peers: list[type[Side]], effort: Effort) -> Report:
    conditions, figures, began = machine.conditions(), empty_figures(), time.monotonic()
    kinds: list[type[Side]] = [Par]
    kinds += [peer for peer in peers if any(peer in each.peers for each in measurements)]
    groups = [[kind for kind in kinds if kind in TOGETHER]]
    groups += [[kind] for kind in kinds if kind not in TOGETHER]
    for turn, group in enumerate(turns(groups, effort.rounds), 1):
        with ExitStack() as running:
            sides = [running.enter_context(kind()) for kind in group]
            for side in sides:
                conditions |= side.conditions()
            for side, key, sample in _samples(sides, measurements, effort):
                figures[key].add(side.label, sample)
                progress = f"{time.monotonic() - began:4.0f} s  {side.label}: {key}"
                print(progress, rounded(sample), file=sys.stderr)
        rounds, into_next = divmod(turn, len(groups))
        elapsed = time.monotonic() - began
        if not into_next and not effort.allows_another_round(rounds, elapsed):
            break
    conditions["rounds"] = f"{rounds}, in {elapsed:.0f} s"
    return Report("side-by-side", conditions, [each for each in figures.values() if each.samples])


def _samples(
    sides: list[Side], measurements: list[Measurement], effort: Effort
) -> Iterator[tuple[Side, str, float]]:
    for measurement in measurements:
        takers = [side for side in sides if type(side) in (Par, *measurement.peers)]
        for side in turns(takers, measurement.repeats) if takers else ():
            for key, sample in measurement.take(side, effort):
                yield side, key, sample
            side.settle()


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=list(PEERS), help="With none, PAR runs alone."
    )
    parser.add_argument("--quick", action="store_true", help="One short round, for a first look.")
    parser.add_argument(
        "--rounds",
        type=int,
        choices=range(1, 100),
        metavar="N",
        help="Default: 5, or as few as 3 to end within 15 minutes.",
    )
    parser.add_argument(
        "--json", type=Path, help="Default: dist/benchmarks/side-by-side.json for a full run"
    )
    options = parser.parse_args()
    effort = QUICK if options.quick else FULL
    if options.rounds:
        effort = dataclasses.replace(effort, rounds=options.rounds, time_limit=math.inf)
    measurements = [each for name, each in MEASUREMENTS.items() if name in options.only]
    peers = [peer for name, peer in PEERS.items() if name in options.peers]
    # So that a quick look never replaces a full run's figures, nor gets into its charts.
    is_full = effort == FULL and (len(measurements), len(peers)) == (len(MEASUREMENTS), len(PEERS))
    default = RESULTS / ("" if is_full else "partial") / "side-by-side.json"
    return compare(measurements, peers, effort).finish(options.json or default)


if __name__ == "__main__":
    run(main)
