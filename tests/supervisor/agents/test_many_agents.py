import asyncio
import gc
import os
import resource
import signal
import sys
import time
from glob import glob

import pytest
from prometheus_client import parser as plain_text
from prometheus_client.openmetrics import parser as open_metrics

from par_supervisor.api.listing import in_slices, many_short_lived_objects
from tests.supervisor.agents.scene import Probe, wait_until_gone
from tests.support.supervisor import Supervisor, wait_until
from tests.support.wheels import write_wheel


async def test_other_work_gets_turns_during_a_long_listing():
    order = []
    async for item in in_slices(range(3)):
        order.append(item)
        asyncio.get_running_loop().call_soon(order.append, "other")
        time.sleep(0.002)
    assert order == [0, "other", 1, "other", 2, "other"]


def test_short_lived_objects_start_no_collection_until_the_last_holder_is_done():
    def collections_while_allocating():
        before = sum(generation["collections"] for generation in gc.get_stats())
        _ = [[] for _ in range(10_000)]
        return sum(generation["collections"] for generation in gc.get_stats()) - before

    with many_short_lived_objects():
        with many_short_lived_objects():
            assert collections_while_allocating() == 0
        assert collections_while_allocating() == 0
    assert collections_while_allocating() > 0


@pytest.mark.heavy
def test_listings_made_in_pieces_are_whole(sup):
    agents = [Probe(sup).deploy() for _ in range(10)]
    names = sorted(agent.name for agent in agents)
    for agent in agents:
        agent.result()
    for path in ("/v1/agents", "/agents"):
        listed = sup.http.get(path).json()["agents"]
        assert [entry["name"] for entry in listed] == names
        assert listed[0].keys() == sup.http.get(f"{path}/{names[0]}").json().keys()
    activity = sup.http.get("/v1/activity").json()["agents"]
    assert {name: counts["calls"] for name, counts in activity.items()} == dict.fromkeys(names, 1)
    for accept, parser in (
        ("text/plain", plain_text),
        ("application/openmetrics-text", open_metrics),
    ):
        text = sup.http.get("/metrics", headers={"accept": accept}).text
        families = list(parser.text_string_to_metric_families(text))
        assert len(families) == len({family.name for family in families})
        [calls] = [family for family in families if family.name == "par_calls"]
        assert [sample.labels["agent"] for sample in calls.samples] == names


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's")
def test_a_supervisor_out_of_descriptors_says_so_and_then_replaces_a_dead_worker(tmp_path):
    with Supervisor(tmp_path) as sup:
        agent = Probe(sup).deploy()
        [pid], [temp] = agent.pids, (sup.data_dir / "tmp").glob("1")
        source = agent.write("2")
        usual = resource.prlimit(sup.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(sup.process.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
        try:
            refusal = sup.try_deploy(source)
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: "The worker was killed" in sup.output(), message=sup.output)
        finally:
            resource.prlimit(sup.process.pid, resource.RLIMIT_NOFILE, usual)
        assert refusal.status_code == 503
        assert "limit of 3 open files" in refusal.text
        assert "ulimit -Hn" in refusal.text
        assert agent.result()["pid"] != pid
        wait_until_gone(pid)
        wait_until(lambda: not temp.exists())
        assert "A background task failed" not in sup.output()


@pytest.mark.heavy
def test_what_a_rollback_needs_through_an_override_is_not_collected(tmp_path):
    for name in ("own", "added"):
        write_wheel(tmp_path / "wheels", name, "1", {f"{name}.py": ""})
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = ['{tmp_path}/wheels']\n")

    def environments():
        # Path.glob fails if a folder goes while it looks.
        folders = glob(f"{sup.data_dir}/environments/*/lib/*/site-packages")
        return sorted(sorted(glob("[ao]*.py", root_dir=folder)) for folder in folders)

    with Supervisor(tmp_path, env={"UV_CONFIG_FILE": str(tmp_path / "uv.toml")}) as sup:
        agent = Probe(sup).deploy("1", dependencies=["own"])
        agent.configure({"dependencies": "[added]"})
        agent.deploy("2")
        marker = sup.data_dir / "packages" / "unused"
        wait_until(lambda: not agent.status["draining"])
        marker.mkdir()
        agent.act("start")
        wait_until(lambda: not marker.exists())
        kept = [["added.py"], ["added.py", "own.py"]]
        wait_until(lambda: environments() == kept, message=environments)
