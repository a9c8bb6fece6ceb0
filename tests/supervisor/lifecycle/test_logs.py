import asyncio

from par_supervisor.processes.logs import AgentLog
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
