"""Streams finish on the version that began them."""

import psutil
import pytest

from tests.supervisor.agents import surfaces as on
from tests.supervisor.agents.scene import wait_until_gone
from tests.supervisor.agents.surfaces import Talker
from tests.support import runs
from tests.support.supervisor import wait_until

FLAGS = "--drain-timeout 0.2 --hang-grace 3 --cancel-grace 0.2"
pytestmark = pytest.mark.heavy


@pytest.fixture
def agent(sup):
    talker = Talker(sup)
    yield talker
    talker.remove()


def test_streams_outlast_the_timeout_on_each_replica_until_a_stop(sup, agent):
    caller = Talker(sup).deploy(calls=["*"])
    old = agent.deploy(timeout="1s", replicas=2).pids
    surfaces = (on.export_stream, on.websocket, on.public_grpc_stream, on.own_grpc_stream)
    streams = [*map(agent.begin, surfaces), agent.begin(on.ctx_stream, caller)]
    with agent.websocket("clock", max_queue=None) as clock:
        agent.deploy("2", timeout="1s", replicas=2)
        assert [clock.recv(30) for _ in range(150)] == ["tick"] * 150
    assert not any(stream.done() for stream in streams)
    assert {worker["pid"] for worker in agent.status["draining"]} == set(old)
    assert agent.result("version") == "2"
    agent.act("stop")
    assert {stream.result(60) for stream in streams} == {"stopped"}


def test_the_new_version_idles_while_the_old_one_streams(agent):
    [old] = agent.deploy().pids
    with agent.websocket("old", max_queue=None) as connection:
        agent.deploy("2", idle_timeout="1s").wait_for("idle")
        assert [worker["pid"] for worker in agent.status["draining"]].count(old) == 1
        assert connection.recv(30) == "tick"
    wait_until_gone(old)


def test_an_old_worker_that_hangs_is_ended(agent):
    [old] = agent.deploy(timeout="1s").pids
    stream = agent.begin(on.websocket)
    agent.deploy("2")
    psutil.Process(old).suspend()
    assert stream.result(60) == "worker_hung"
    wait_until_gone(old)


def test_many_upgrades_in_a_row_keep_only_the_newest_old_workers(agent):
    agent.deploy()
    streams = []
    for _ in range(9):
        streams.append(agent.begin(on.websocket))
        agent.act("restart")
    assert streams[0].result(60) == "replaced"
    wait_until(lambda: len(agent.status["draining"]) == 8)
    assert not any(stream.done() for stream in streams[1:])


def test_a_background_task_gets_only_the_timeout_on_an_old_worker(sup, agent):
    [old] = agent.deploy(timeout="1s").pids
    sup.http.post(f"/agents/{agent.name}/later?label=endless").raise_for_status()
    agent.await_event("began", "endless")
    agent.deploy("2")
    wait_until_gone(old)


def test_streams_that_end_with_a_run_that_would_not_stop_are_not_told_of_a_crash(sup, agent):
    caller = Talker(sup).deploy(calls=["*"])
    agent.deploy(timeout="1s")
    surfaces = (on.export_stream, on.websocket, on.public_grpc_stream)
    streams = [*map(agent.begin, surfaces), agent.begin(on.ctx_stream, caller)]
    runs.start(sup, agent.name, "stubborn", {"label": "run"})
    assert [stream.result(60) for stream in streams] == ["worker_hung"] * 4
