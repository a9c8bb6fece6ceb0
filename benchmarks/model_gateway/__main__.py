"""What PAR's model gateway adds to a call, beside LiteLLM's proxy. Run: make bench-gateway

Exits with 1 if a target is missed. docs/performance/model-gateway.md has the method.
"""

import argparse
import multiprocessing
import socket
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing.synchronize import Event
from pathlib import Path

import psutil

from benchmarks.harness.command import run
from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.machine import conditions
from benchmarks.harness.processes import cpu_seconds, pss_mib
from benchmarks.harness.report import Report
from benchmarks.harness.supervisor import Supervisor
from benchmarks.harness.timing import milliseconds, turns
from benchmarks.model_gateway import sides
from benchmarks.model_gateway.sides import Side, ask
from benchmarks.model_gateway.upstream import USAGE

SHARE_OF_LITELLM = Target("at most", 0.15, "LiteLLM")
WARM_UP = 20
CALLS_A_SECOND = 50


def times(side: Side, calls: int) -> list[float]:
    """Whole and streamed replies in turn, each read to its end."""
    with closing(side.client()) as client:
        return [milliseconds(partial(ask, client, bool(n % 2))) for n in range(calls)]


def medians(samples: list[float]) -> list[float]:
    return [statistics.median(each) for each in (samples, samples[::2], samples[1::2])]


def keep_asking(side: Side, stop: Event) -> None:
    client, stream = side.client(), False
    while not stop.wait(1 / CALLS_A_SECOND):
        ask(client, stream := not stream)


def neighbours_latency(supervisor: Supervisor, side: Side, seconds: float) -> float:
    """The median of another agent's calls, while a process makes model calls by that way."""
    forking = multiprocessing.get_context("fork")
    stop = forking.Event()
    load = forking.Process(target=keep_asking, args=(side, stop))
    load.start()
    try:
        samples, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            samples.append(milliseconds(partial(supervisor.call, "neighbour", "echo")))
    finally:
        stop.set()
        load.join()
    if load.exitcode:
        raise BenchmarkError(f"The model calls by way of {side.name} failed.")
    return statistics.median(samples)


def measure(
    direct: Side, proxies: list[Side], supervisor: Supervisor, rounds: int, calls: int
) -> list[Figure]:
    whole = Figure("time", "A call, to its last byte", "ms")
    added = [
        Figure("added", "Added to the median call", "ms", targets=[SHARE_OF_LITELLM]),
        Figure("added-whole", "Added to a whole reply", "ms"),
        Figure("added-streamed", "Added to a stream", "ms"),
    ]
    cpu = Figure("cpu", "CPU time for a call", "ms")
    memory = Figure("memory", "PSS", "MiB", targets=[SHARE_OF_LITELLM])
    neighbour = Figure("neighbour", "Another agent's call meanwhile", "ms")
    neighbour.targets.append(Target("at most", 1.1, direct.name))
    for side in (*proxies, direct):
        times(side, WARM_UP)
    keeper = psutil.Process(supervisor.pid)  # It keeps the ledger, so its part counts too.
    at_rest, before = pss_mib([keeper]), supervisor.status("asker")["usage"]["total"]
    for side in turns(proxies, rounds):
        straight = medians(times(direct, calls))
        working = [*side.processes, keeper] if side is proxies[0] else side.processes
        began = cpu_seconds(working)
        through = medians(times(side, calls))
        cpu.add(side.name, (cpu_seconds(working) - began) * 1000 / calls)
        whole.add(side.name, through[0])
        whole.add(direct.name, straight[0])
        for figure, ours, theirs in zip(added, through, straight, strict=True):
            figure.add(side.name, ours - theirs)
        grown = max(pss_mib([keeper]) - at_rest, 0) if side is proxies[0] else 0
        memory.add(side.name, pss_mib(side.processes) + grown)
    after = supervisor.status("asker")["usage"]["total"]
    if after["input_tokens"] - before["input_tokens"] != rounds * calls * USAGE["prompt_tokens"]:
        raise BenchmarkError(f"PAR did not count what the server did: {after}")
    for side in turns([proxies[0], direct], rounds):
        neighbour.add(side.name, neighbours_latency(supervisor, side, calls / 100))
    return [whole, *added, cpu, memory, neighbour]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--calls", type=int, default=300, help="for each side in each round")
    options = parser.parse_args()
    if [name for _, name in socket.if_nameindex() if name in psutil.net_if_addrs()] != ["lo"]:
        raise BenchmarkError("LiteLLM is run only with no way out. Use: make bench-gateway")
    machine = conditions()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        direct = sides.direct(stack, folder)
        par, supervisor = sides.par(stack, direct)
        proxies = [par, sides.litellm(stack, folder, direct)]
        figures = measure(direct, proxies, supervisor, options.rounds, options.calls)
    pins = (Path(__file__).parent / "pins.txt").read_text().split()
    version = next(pin for pin in pins if pin.startswith("litellm==")).partition("==")[2]
    return Report("model-gateway", {**machine, "LiteLLM": version}, figures).finish()


if __name__ == "__main__":
    run(main)
