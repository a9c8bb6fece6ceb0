import asyncio
import os
import subprocess
import sys

import pytest

from par_coder.cache import CacheEntry
from par_coder.result import Checks, Result
from par_worker.model import Usage

RESULT = Result(
    plan="p",
    artifacts=[],
    checks=Checks.of([], "key"),
    assumptions=[],
    findings=[],
    stop_reason="passed",
    model_error=None,
    attempts=1,
    usage=Usage(),
)


@pytest.mark.parametrize(
    "damage", [lambda text: text[:20], lambda text: text.replace(":1,", ":2,", 1)]
)
def test_a_damaged_entry_or_another_format_is_a_miss(tmp_path, damage):
    entry = CacheEntry(tmp_path, "a")
    entry.write(RESULT, keep=5)
    assert entry.read() == RESULT
    (path,) = tmp_path.glob("results/*")
    path.write_text(damage(path.read_text()))
    assert entry.read() is None


def test_the_least_recently_used_entry_goes_first(tmp_path):
    read_again, forgotten, newest = (CacheEntry(tmp_path, name) for name in "abc")
    for entry in (read_again, forgotten):
        entry.write(RESULT, keep=2)
    for path in tmp_path.glob("results/*"):
        os.utime(path, (1, 1))
    read_again.read()
    newest.write(RESULT, keep=2)
    assert [entry.read() for entry in (read_again, forgotten, newest)] == [RESULT, None, RESULT]


async def test_one_holder_at_a_time_and_no_lock_file_is_left(tmp_path):
    events = []

    async def hold():
        async with CacheEntry(tmp_path, "a").locked():
            events.append("in")
            await asyncio.sleep(0)
            events.append("out")

    await asyncio.gather(*(hold() for _ in range(4)))
    assert events == ["in", "out"] * 4
    assert list(tmp_path.glob("results/*")) == []


async def test_the_lock_binds_other_processes_and_dies_with_its_holder(tmp_path):
    program = (
        "import asyncio, pathlib, sys\nfrom par_coder.cache import CacheEntry\n"
        "async def hold():\n"
        "    async with CacheEntry(pathlib.Path(sys.argv[1]), 'a').locked():\n"
        "        print('held', flush=True)\n        await asyncio.sleep(600)\n"
        "asyncio.run(hold())"
    )
    command = [sys.executable, "-c", program, tmp_path]
    variables = {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as holder:
        try:
            assert holder.stdout.readline() == b"held\n"
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.2), CacheEntry(tmp_path, "a").locked():
                    pass
        finally:
            holder.kill()
    async with asyncio.timeout(30), CacheEntry(tmp_path, "a").locked():
        assert holder.returncode is not None
