"""What a request that covers every agent does to the calls beside it."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from benchmarks.harness.client import Client
from benchmarks.harness.errors import expect
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.supervisor import Supervisor
from benchmarks.harness.timing import milliseconds
from benchmarks.scale import fleet

# The dashboard polls the first two.
_PATHS = ("/v1/agents", "/v1/activity", "/agents", "/metrics")
_LONGEST_STALL_MS = 25
_CALLED = "called"


def measure(par: Supervisor, count: int, rounds: int) -> Iterator[Figure]:
    par.deploy(fleet.probe(_CALLED))
    fleet.wait_until_settled(par)
    durations = Figure("listing-time", f"Listing {count:,} agents, beside calls", "ms")
    with closing(par.client()) as client:
        client.headers["Accept"] = "application/json, text/event-stream"
        listings: dict[str, Callable[[], bytes]] = {
            f"GET {path}": partial(client.request, "GET", path) for path in _PATHS
        }
        listings["MCP tools/list"] = partial(_all_tools, client)
        for name, read in listings.items():
            expect(fleet.names(count)[-1].encode() in read(), True, f"The last agent in {name}")
            key = "stall-" + "-".join(name.lower().replace("/", " ").split())
            stall = Figure(key, f"The slowest call during {name}", "ms")
            stall.targets = [Target("at most", _LONGEST_STALL_MS)]
            for _ in range(rounds):
                duration, slowest = _beside_calls(par, read)
                durations.add(name, duration)
                stall.add(f"{count:,} agents", slowest)
            yield stall
    yield durations
    par.remove(_CALLED)


def _beside_calls(par: Supervisor, read: Callable[[], bytes]) -> tuple[float, float]:
    call = partial(fleet.check_echo, par, _CALLED)
    with ThreadPoolExecutor(1) as pool:
        listing = pool.submit(milliseconds, read)
        latencies = [milliseconds(call)]
        while not listing.done():
            latencies.append(milliseconds(call))
    return listing.result(), max(latencies)


def _all_tools(client: Client) -> bytes:
    pages: list[bytes] = []
    params: dict[str, str] = {}
    while True:
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": params}
        pages.append(client.request("POST", "/mcp", request))
        result = json.loads(pages[-1].partition(b"data:")[2])["result"]
        if not result.get("nextCursor"):
            return b"".join(pages)
        params = {"cursor": result["nextCursor"]}
