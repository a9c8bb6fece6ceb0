"""The room that is made for a very large body is in huge pages, and is given back."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import asyncio, json, re
from pathlib import Path
from par_wire.huge_pages import VERY_LARGE, make_room

def memory():
    maps = Path("/proc/self/smaps").read_text()
    return [sum(map(int, re.findall(r"^Rss: +(\\d+)", maps, re.M))) * 1024, " hg" in maps]

async def call(size, ended):
    make_room(size)
    copies = [b"x" * size for _ in range(2)]
    seen.append(memory())
    await ended.wait()

async def main():
    seen.append(memory())
    ends = [asyncio.Event(), asyncio.Event()]
    calls = [asyncio.create_task(call(VERY_LARGE + 1, end)) for end in ends]
    await asyncio.sleep(0)
    for end, task in zip(ends, calls):
        end.set()
        await task
        await asyncio.sleep(0.001)  # Timers run in order, so the first trim has.
        seen.append(memory())

seen = []
asyncio.run(main())
print(json.dumps(seen))
"""
SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def test_overlapping_calls_keep_their_room_until_the_last_has_ended():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True)
    sizes, advised = zip(*json.loads(run.stdout), strict=True)
    on_request = SETTING.exists() and "[madvise]" in SETTING.read_text()
    assert advised == (False, on_request, on_request, on_request, False)
    assert max(sizes) - sizes[0] > 100 * 2**20 and sizes[-1] - sizes[0] < 16 * 2**20
