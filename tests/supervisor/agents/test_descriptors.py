import resource
import sys

import psutil
import pytest

from tests.supervisor.agents.scene import Held
from tests.support.supervisor import wait_until

FLAGS = "--wait-timeout 0.2"
pytestmark = [pytest.mark.heavy, pytest.mark.skipif(sys.platform != "linux", reason="prlimit")]


def test_connections_to_a_worker_close_after_a_burst(agent):
    agent.deploy().result()
    worker = psutil.Process(agent.pids[0])
    before = worker.num_fds()
    held = [Held(agent) for _ in range(10)]
    assert worker.num_fds() >= before + 9
    assert [call.release().status_code for call in held] == [200] * 10
    wait_until(lambda: worker.num_fds() <= before)
    assert agent.call().status_code == 200


def test_a_call_that_finds_no_descriptor_is_told_which_limit_to_raise(sup, agent):
    agent.deploy()
    usual = resource.prlimit(sup.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(sup.process.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
    try:
        refusal = agent.call()
    finally:
        resource.prlimit(sup.process.pid, resource.RLIMIT_NOFILE, usual)
    assert refusal.status_code == 503
    assert "limit of 3 open files" in refusal.text
    assert agent.call().status_code == 200
