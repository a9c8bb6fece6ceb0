"""How much of a core an agent with `cpu: 0.25` gets, with cgroups and with the throttle.

    python benchmarks/cpu_share.py [--seconds 10] [--repeats 3]

Exits with 1 if a measurement is outside 0.15 to 0.35.
"""

import argparse
import contextlib
import os
import platform
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import psutil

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


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def supervisor(disabled: str) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    port, token = free_port(), secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as folder:
        agent = Path(folder, "spinner")
        agent.mkdir()
        (agent / "agent.yaml").write_text(MANIFEST)
        (agent / "main.py").write_text(MAIN)
        process = subprocess.Popen(
            [
                *(Path(sys.executable).with_name("par-supervisor"), "serve", "--bundled=none"),
                *(f"--port={port}", f"--grpc-port={free_port()}"),
                *(f"--data-dir={folder}/data", f"--packages={agent}"),
            ],
            env=os.environ | {"PAR_ADMIN_TOKEN": token, "PAR_DISABLE_KERNEL_FEATURES": disabled},
            stdout=subprocess.DEVNULL,
        )
        try:
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}",
                headers={"authorization": f"Bearer {token}"},
                timeout=60,
                trust_env=False,
            ) as client:
                while not is_ready(client):
                    if process.poll() is not None:
                        sys.exit("The supervisor did not start.")
                    time.sleep(0.1)
                yield client, psutil.Process(process.pid)
        finally:
            process.terminate()
            process.wait()


def is_ready(client: httpx.Client) -> bool:
    try:
        return client.get("/readyz").is_success
    except httpx.TransportError:
        return False


def cpu_seconds(processes: list[psutil.Process]) -> float:
    """From the kernel's own accounts, not from PAR's."""
    return sum(times.user + times.system for times in map(psutil.Process.cpu_times, processes))


def measure(
    client: httpx.Client, par: psutil.Process, cpu: float, spinner: str, seconds: float
) -> tuple[str, float, float]:
    """The mechanism, the cores that the agent got, and those that the supervisor used."""
    rolled = client.patch("/v1/agents/spinner/config", json={"resources.cpu": str(cpu)})
    status = rolled.raise_for_status().json()
    threads, children = SPINNERS[spinner]
    order = {"threads": threads, "children": children}
    client.post("/agents/spinner/exports/spin", json=order).raise_for_status()
    time.sleep(WARM_UP)
    worker = psutil.Process(status["workers"][0]["pid"])
    tree = [worker, *worker.children()]
    began, agent_before, par_before = time.monotonic(), cpu_seconds(tree), cpu_seconds([par])
    time.sleep(seconds)
    agent_used, par_used = cpu_seconds(tree) - agent_before, cpu_seconds([par]) - par_before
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
        with supervisor(disabled) as (client, par):
            for spinner in SPINNERS:
                _, unlimited, _ = measure(client, par, cores, spinner, options.seconds / 2)
                mechanisms, shares, costs = zip(
                    *(
                        measure(client, par, LIMIT, spinner, options.seconds)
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
    sys.exit(main())
