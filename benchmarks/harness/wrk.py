"""Load from wrk. One failed call spoils a measurement."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.client import Client
from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.processes import program

SCRIPT = Path(__file__).with_name("wrk.lua")


class NoCallEnded(BenchmarkError):
    pass


@dataclass(frozen=True)
class Load:
    calls: int
    calls_per_second: float
    median_ms: float
    p99_ms: float


def load(
    client: Client, paths: str | list[str], body: bytes, connections: int, seconds: int
) -> Load:
    """POSTs with the client's address and headers. Several paths are called in turn."""
    headers = [f"--header={name}: {value}" for name, value in client.headers.items()]
    with tempfile.NamedTemporaryFile() as body_file:
        body_file.write(body)
        body_file.flush()
        command = [
            *(program("wrk"), "--threads=1", f"--connections={connections}", "--timeout=60s"),
            *(f"--duration={seconds}s", f"--script={SCRIPT}", *headers, client.url),
            *("--", body_file.name, *([paths] if isinstance(paths, str) else paths)),
        ]
        ran = subprocess.run(command, capture_output=True, text=True)
    if ran.returncode:
        raise BenchmarkError(f"wrk failed: {ran.stdout}{ran.stderr}")
    totals = json.loads(ran.stdout.splitlines()[-1])
    if totals["failures"]:
        raise BenchmarkError(f"Calls to {client.url} failed:\n{ran.stdout}")
    if not totals["calls"]:
        raise NoCallEnded(f"No call to {client.url} ended in {seconds} s.")
    rate = totals["calls"] / totals["microseconds"] * 1e6
    return Load(totals["calls"], rate, totals["median"] / 1000, totals["p99"] / 1000)
