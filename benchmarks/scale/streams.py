"""Thousands of streams that are open at once, through the public port to one agent."""

import asyncio
import json
import time
from collections.abc import Iterator

import aiohttp

from benchmarks.harness.errors import expect
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.processes import descriptors, pss_mib, tree
from benchmarks.harness.supervisor import Supervisor, export_path
from benchmarks.scale import fleet
from benchmarks.scale.accounts import file_limit
from benchmarks.scale.plan import Plan

_AGENT = "streamer"
_ITEMS = 20
_SPARE_FILES = 256


def measure(plan: Plan) -> Iterator[Figure]:
    count, side = plan.streams, f"{plan.streams:,} streams"
    whole = Figure("streams-whole", "Streams: the fewest that got every item, in any wave", "")
    whole.targets, whole.better = [Target("at least", count)], "higher"
    memory = Figure("streams-memory", "Streams: PSS for each open one", "KiB")
    files = Figure("streams-descriptors", "Streams: descriptors for each open one", "")
    files_left = Figure("streams-descriptors-left", "Streams: descriptors still held after", "")
    files_left.targets = [Target("at most", 0)]
    memory_left = Figure("streams-memory-left", "Streams: share of their PSS still held after", "")
    # Python keeps most of what it has freed, so the test of its return is that it is used again.
    reuse = Figure("streams-memory-reuse", "Streams: PSS that they add, wave after wave", "MiB")
    reuse.targets = [Target("at most", 1.25, "first wave")]
    # One call more, to release them.
    with Supervisor(f"--max-in-flight={count + 1}") as par, file_limit(count + _SPARE_FILES):
        par.deploy(fleet.probe(_AGENT, ["held", "release"]))
        fleet.wait_until_settled(par)
        asyncio.run(_wave(par, 1))
        pss_before, files_before = _reading(par)
        waves = [asyncio.run(_wave(par, count)) for _ in range(plan.rounds)]
        time.sleep(plan.rest_seconds)
        pss_after, files_after = _reading(par)
        expect(par.status(_AGENT)["restarts"], 0, "The number of restarts")
    for _, (pss, open_files) in waves:
        memory.add(side, (pss - pss_before) * 1024 / count)
        files.add(side, (open_files - files_before) / count)
    whole.add(side, min(complete for complete, _ in waves))
    files_left.add(side, files_after - files_before)
    memory_left.add(side, (pss_after - pss_before) * 1024 / count / memory.median(side))
    for name, (_, (pss, _)) in (("last wave", waves[-1]), ("first wave", waves[0])):
        reuse.add(name, pss - pss_before)
    yield from (whole, memory, files, files_left, memory_left, reuse)


def _reading(par: Supervisor) -> tuple[float, int]:
    processes = tree(par.pid)
    return pss_mib(processes), descriptors(processes)


async def _wave(par: Supervisor, count: int) -> tuple[int, tuple[float, int]]:
    """How many streams were whole, and the reading from when all of them were half way."""
    halfway = [asyncio.Event() for _ in range(count)]
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        par.url, connector=connector, headers=par.http.headers
    ) as http:
        following = [_follow(http, str(label), event) for label, event in enumerate(halfway)]
        outcomes = asyncio.gather(*following)
        for event in halfway:
            await event.wait()
        reading = _reading(par)
        par.call(_AGENT, "release")
        return sum(await outcomes), reading


async def _follow(http: aiohttp.ClientSession, label: str, halfway: asyncio.Event) -> bool:
    items, event = [], b""
    try:
        request = {"label": label, "items": _ITEMS}
        async with http.post(export_path(_AGENT, "held"), json=request) as reply:
            async for line in reply.content:
                if line.startswith(b"event:"):
                    event = line[6:].strip()
                elif line.startswith(b"data:") and not event:
                    items.append(json.loads(line[5:]))
                    if len(items) == _ITEMS // 2:
                        halfway.set()
    except (aiohttp.ClientError, TimeoutError):
        return False
    finally:
        halfway.set()
    return event == b"done" and items == [f"{label}:{number}" for number in range(_ITEMS)]
