"""A call that PAR cuts off is told why, in the same words on every surface."""

import signal

import pytest

from tests.supervisor.agents import surfaces as on
from tests.supervisor.agents.scene import assert_no_fault, in_background, wait_until_gone
from tests.supervisor.agents.surfaces import Talker
from tests.support.supervisor import Supervisor, wait_until

FLAGS = "--drain-timeout 0.2 --upgrade-timeout 0.2"
pytestmark = pytest.mark.heavy

CALLS = (
    on.export,
    on.export_that_converts,
    on.route,
    on.route_that_swallows,
    on.public_grpc,
    on.own_grpc,
    on.mcp,
)
STREAMS = (
    on.export_stream,
    on.route_stream,
    on.websocket,
    on.public_grpc_stream,
    on.own_grpc_stream,
)
OWN_SERVER = (on.route, on.route_stream, on.websocket)


@pytest.fixture
def agent(sup):
    talker = Talker(sup)
    yield talker
    talker.remove()


@pytest.fixture(scope="module")
def caller(sup):
    return Talker(sup).deploy(calls=["*"])


def begin_all(agent, caller):
    calls = [agent.begin(surface) for surface in (*CALLS, *STREAMS)]
    return [*calls, agent.begin(on.ctx_call, caller), agent.begin(on.ctx_stream, caller)]


def assert_all_end(calls, code):
    endings = {call.label: call.result(60) for call in calls}
    assert endings == {label: on.CUT if "route_stream" in label else code for label in endings}


def block(agent):
    in_background(agent.call, "block")
    agent.await_event("began", "block")


@pytest.mark.parametrize("blocked", [False, True])
@pytest.mark.parametrize("action", ["stop", "remove"])
def test_a_stop(agent, caller, action, blocked):
    calls = begin_all(agent.deploy(), caller)
    if blocked:
        block(agent)
    agent.remove() if action == "remove" else agent.act("stop")
    assert_all_end(calls, "stopped")


def test_a_crash(agent, caller):
    calls = begin_all(agent.deploy(), caller)
    agent.kill()
    assert_all_end(calls, "worker_died")


def test_a_handlers_own_failure_is_not_taken_for_a_crash(agent):
    assert on.websocket(agent.deploy(), "raise") == ""
    assert on.own_grpc(agent, "", "Refuse") == "the handler's own answer"


def test_an_upgrade_ends_streams_at_its_limit_and_lets_other_calls_finish(agent, caller):
    agent.deploy()
    streams = [*map(agent.begin, STREAMS), agent.begin(on.ctx_stream, caller)]
    calls = [agent.begin(on.export), agent.begin(on.route)]
    agent.deploy("2")
    assert_all_end(streams, "replaced")
    for call in calls:
        (agent.workspace / f"release-{call.label}").touch()
        assert call.result(60) == '"released"'


def test_an_upgrade_ends_calls_that_outlast_the_timeout(agent):
    [old] = agent.deploy(timeout="3s").pids
    call = agent.begin(on.own_grpc)  # Nothing else limits it.
    agent.deploy("2")
    assert_all_end([call], "replaced")
    wait_until_gone(old)


def test_an_entrypoint_that_serves_for_itself(agent):
    agent.deploy(self_serving=True)
    calls = [agent.begin(surface) for surface in OWN_SERVER]
    agent.act("stop")
    assert_all_end(calls, "stopped")


@pytest.mark.parametrize("blocked", [False, True])
def test_a_shutdown(tmp_path, blocked):
    with Supervisor(tmp_path, "--drain-timeout", "0.2") as sup:
        agent, caller = Talker(sup).deploy(), Talker(sup).deploy(calls=["*"])
        calls = begin_all(agent, caller)
        if blocked:
            block(agent)
        assert sup.stop() == 0
        assert_all_end(calls, "stopped")
    assert_no_fault(sup)


def test_a_websocket_goes_on_while_the_supervisor_drains(tmp_path):
    with Supervisor(tmp_path) as sup:
        agent = Talker(sup).deploy()
        with agent.websocket("late") as connection:
            sup.process.send_signal(signal.SIGTERM)
            wait_until(lambda: "Stopping after 1 calls" in sup.output())
            assert [connection.recv(30) for _ in range(40)] == ["tick"] * 40
        assert sup.process.wait(60) == 0
