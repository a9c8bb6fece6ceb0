"""How much of a core an agent with `cpu: 0.25` gets, with cgroups and with the throttle.

    python -m benchmarks.cpu_share [--seconds 10] [--repeats 3]

Exits with 1 if a measurement is outside 0.15 to 0.35.
"""

import argparse
import os
import platform
import time

from benchmarks.harness.command import run
from benchmarks.harness.processes import cpu_seconds, tree
from benchmarks.harness.supervisor import Supervisor, package

LIMIT = 0.25
LOWEST, HIGHEST = 0.15, 0.35
WARM_UP = 1.0  # Spends what the throttle lets an idle worker save up.
SPINNERS = {"1 thread": (1, 0), "4 child processes": (0, 4)}

MANIFEST = """\
name: spinner
version: "1"
exports: [{name: spin, handler: "main:spin"}]
"""
MAIN = """\
import subprocess, threading

def loop():
    while True:
        pass

def spin(threads: int, children: int):
    for _ in range(threads):
        threading.Thread(target=loop, daemon=True).start()
    for _ in range(children):
        subprocess.Popen(["sh", "-c", "while :; do :; done"])
"""


def measure(par: Supervisor, cpu: float, spinner: str, seconds: float) -> tuple[str, float, float]:
    """The mechanism, the cores that the agent got, and those that the supervisor used."""
    status = par.configure("spinner", {"resources.cpu": str(cpu)})
    threads, children = SPINNERS[spinner]
    par.call("spinner", "spin", {"threads": threads, "children": children})
    time.sleep(WARM_UP)
    agent, supervisor = tree(status["workers"][0]["pid"]), tree(par.pid)[:1]
    began, agent_before, par_before = time.monotonic(), cpu_seconds(agent), cpu_seconds(supervisor)
    time.sleep(seconds)
    agent_used, par_used = cpu_seconds(agent) - agent_before, cpu_seconds(supervisor) - par_before
    elapsed = time.monotonic() - began
    return status["limits"]["cpu"]["enforced_by"], agent_used / elapsed, par_used / elapsed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    cores = os.cpu_count() or 1
    print(f"{platform.platform()}, {cores} cores, load average {os.getloadavg()[0]:.1f}\n")
    print(f"| Mechanism | Spinning | `cpu: {LIMIT}` | `cpu: {cores}` | Supervisor | Target |")
    print("|---|---|---|---|---|---|")
    all_met = True
    for disabled in ("", "cgroups"):
        with Supervisor(variables={"PAR_DISABLE_KERNEL_FEATURES": disabled}) as par:
            par.deploy(package({"agent.yaml": MANIFEST, "main.py": MAIN}))
            for spinner in SPINNERS:
                _, unlimited, _ = measure(par, cores, spinner, options.seconds / 2)
                mechanisms, shares, costs = zip(
                    *(
                        measure(par, LIMIT, spinner, options.seconds)
                        for _ in range(options.repeats)
                    ),
                    strict=True,
                )
                met = min(shares) >= LOWEST and max(shares) <= HIGHEST
                all_met &= met
                print(
                    f"| {mechanisms[0]} | {spinner} | {min(shares):.3f} to {max(shares):.3f} "
                    f"| {unlimited:.2f} | {max(costs):.3f} | {'met' if met else 'MISSED'} |",
                    flush=True,
                )
        if not disabled and mechanisms[0] != "cgroup":
            print("\nThis machine lets PAR make no cgroup, so only the throttle was measured.")
            break
    return 0 if all_met else 1


if __name__ == "__main__":
    run(main)
