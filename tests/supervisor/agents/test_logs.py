import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from par_supervisor.workers.logs import AgentLog
from par_supervisor.workers.output import OutputReader
from par_wire.redaction import Redactor
from tests.support.supervisor import wait_until

FLAGS = "--max-log 64KB"


def test_logs_are_bounded_and_rotated(sup, agent):
    agent.deploy()
    for batch in range(20):
        agent.result("say", text=f"batch {batch} {'x' * 90}\n", times=100)
    wait_until(lambda: agent.logs.count("batch 19 ") == 100)
    files = sorted((sup.data_dir / "logs").glob(f"{agent.name}.*"))
    assert [file.name for file in files] == [f"{agent.name}.log", f"{agent.name}.log.1"]
    assert sum(file.stat().st_size for file in files) <= 64 * 1024
    assert "batch 0 " not in agent.logs
    last = sup.http.get(f"/v1/agents/{agent.name}/logs", params={"lines": 3}).text
    assert last.splitlines() == agent.logs.splitlines()[-3:]


def test_no_output_stalls_a_worker_even_with_a_follower_that_never_reads(sup, agent):
    agent.deploy()
    with sup.http.stream("GET", f"/v1/agents/{agent.name}/logs", params={"follow": True}):
        for text in ("x", "\n", "\xff\x00"):  # One endless line; empty lines; no UTF-8.
            agent.result("say", text=text * 50_000, times=200)

    def caught_up():
        agent.result("say", text="\nquiet again\n")
        return "quiet again" in agent.logs

    wait_until(caught_up)
    assert "the worker prints too fast" in agent.logs


def test_following_shows_new_lines_across_an_upgrade_and_ends_with_the_agent(sup, agent):
    agent.deploy("1")
    with sup.http.stream("GET", f"/v1/agents/{agent.name}/logs", params={"follow": True}) as reply:
        [pid] = agent.deploy("2", "print('from version 2')").pids
        agent.remove()
        assert f"[{pid}] from version 2\n" in reply.read().decode()


async def test_a_slow_follower_holds_little_and_is_told_what_it_missed(tmp_path):
    log = AgentLog(tmp_path, "agent", 1000)
    follower = log.follow(0)
    await anext(follower)
    for _ in range(100):
        log.write(1, "x" * 2**20)
    log.end_following()
    async with asyncio.timeout(30):
        received = "".join([entry async for entry in follower])
    assert len(received) < 16 * 2**20
    assert "Skipped" in received[-200:]


@pytest.mark.parametrize("exits", [True, False])
@pytest.mark.parametrize("piece", ["x" * 50, "x" * 49 + "\n"], ids=["one line", "many lines"])
async def test_a_floods_last_lines_are_kept(tmp_path, piece, exits):
    flood = piece * 400_000  # The rate would take 15 s to allow it.
    log, (ours, theirs) = AgentLog(tmp_path, "agent", 2**26), os.pipe()
    reader = OutputReader(ours, 7, log, Redactor(["hunter2"]))
    traceback = "Traceback (most recent call last):\n  File main.py\nValueError: hunter2\n"
    with open(theirs, "wb", buffering=0) as pipe:
        await asyncio.to_thread(pipe.write, f"{flood}\n{traceback}".encode())
        if not exits:
            async with asyncio.timeout(30):
                while b"ValueError" not in (tmp_path / "agent.log").read_bytes()[-100:]:
                    await asyncio.sleep(0.02)
    reader.close()
    text = (tmp_path / "agent.log").read_text()
    last = [line.partition(" [7] ")[2] for line in text[-1000:].splitlines()[-3:]]
    assert last == traceback.replace("hunter2", "[secret]").splitlines()
    assert "the worker prints too fast" in text


async def test_earlier_lines_are_read_off_the_loop_and_a_follower_gets_each_line_once(tmp_path):
    log = AgentLog(tmp_path, "agent", 400_000)
    for number in range(9000):
        log.write(1, f"é{number}")
    loop, gate = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    loop.run_in_executor(None, gate.wait)
    follower = log.follow(8000)
    earlier = asyncio.ensure_future(anext(follower))
    try:
        await asyncio.sleep(0)
        assert not earlier.done()
        for number in range(9000, 18000):  # The files are rotated meanwhile.
            log.write(1, f"é{number}")
    finally:
        gate.set()
    log.end_following()
    text = await earlier + "".join([entry async for entry in follower])
    assert [line.split()[-1] for line in text.splitlines()] == [f"é{n}" for n in range(1000, 18000)]
