"""Density and growth: python -m benchmarks.scale [--only PART ...] [--quick]"""

import argparse
import sys
import time
from pathlib import Path

from benchmarks.harness import command, machine
from benchmarks.harness.report import Report
from benchmarks.harness.supervisor import Supervisor
from benchmarks.scale import bodies, fleet, frameworks, idle, large_inputs, live, packages, streams
from benchmarks.scale.accounts import USUAL_FILE_LIMIT, file_limit
from benchmarks.scale.plan import QUICK, Plan

PARTS = {
    "idle": idle.measure,
    "live": live.measure,
    "frameworks": frameworks.measure,
    "streams": streams.measure,
    "packages": packages.measure,
    "bodies": bodies.measure,
    "large-inputs": large_inputs.measure,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="the parts to run")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it works")
    parser.add_argument("--out", type=Path, help="where to save the JSON")
    options = parser.parse_args()
    # A partial run must not overwrite a whole one.
    name = "-".join(["scale", *(options.only or ()), *(["quick"] if options.quick else ())])
    report = Report(name, machine.conditions() | {"soft file limit": str(USUAL_FILE_LIMIT)})
    with file_limit(USUAL_FILE_LIMIT):
        with Supervisor() as par:
            par.deploy(fleet.probe("first"))
            report.conditions |= par.protections("first")
        for part in options.only or PARTS:
            began = time.monotonic()
            report.figures += PARTS[part](QUICK if options.quick else Plan())
            print(f"Measured {part} in {time.monotonic() - began:.0f} s", file=sys.stderr)
    return report.finish(options.out)


if __name__ == "__main__":
    command.run(main)
