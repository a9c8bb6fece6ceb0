import json
import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.supervisor.agents.scene import GATED, Held, in_background, wait_until_gone
from tests.support.supervisor import invocation, wait_until

FLAGS = "--max-in-flight 4"
IDLE = 0.3


@pytest.fixture(params=["http", "grpc", "agent"])
def ask(request, sup, agent, neighbour):
    """Calls `who` by one of the three ways in."""
    with sup.grpc() as stub:
        yield {
            "http": agent.result,
            "grpc": lambda **input: json.loads(
                stub.Invoke(invocation(agent.name, "who", input)).output_json
            ),
            "agent": lambda **input: neighbour.result("relay", agent=agent.name, input=input),
        }[request.param]


def test_replicas_share_calls(agent, ask):
    pids = agent.deploy(replicas=3).pids
    assert {ask()["pid"] for _ in range(6)} == set(pids)
    assert len({worker["http_port"] for worker in agent.status["workers"]}) == 3


@pytest.mark.parametrize("from_agent", [False, True])
def test_a_call_goes_to_the_replica_with_fewest_in_flight(agent, neighbour, from_agent):
    pids = agent.deploy(replicas=3).pids
    held = [Held(agent, through=neighbour if from_agent else None) for _ in range(3)]
    assert {call.pid for call in held} == set(pids)
    free = held.pop(1)
    free.release()
    for _ in range(4):
        reply = neighbour.result("relay", agent=agent.name) if from_agent else agent.result()
        assert reply["pid"] == free.pid
    for call in held:
        call.release()


def test_affinity_pins_a_value_to_one_replica_whichever_way_it_comes(agent, ask):
    keys = list("abcdefghij")
    agent.deploy(replicas=2, affinity="key")
    for replicas in (2, 3):
        agent.configure({"replicas": str(replicas)})
        homes = {key: agent.result(key=key)["pid"] for key in keys}
        assert set(homes.values()) == set(agent.pids)
        assert {key: ask(key=key)["pid"] for key in reversed(keys)} == homes


def test_a_pinned_call_waits_for_its_replica_while_others_are_served(agent, ask):
    home = agent.deploy("1", GATED, replicas=2, affinity="key").result(key="a")["pid"]
    [other] = set(agent.pids) - {home}
    with agent.gate() as arrival:
        agent.kill(home)
        successor = arrival()
        pinned = in_background(ask, key="a")
        assert [ask()["pid"] for _ in range(3)] == [other] * 3
        assert agent.status["state"] == "running"
    assert pinned.result(60)["pid"] == successor


def test_an_idle_agent_stops_and_the_next_call_wakes_it_and_waits(agent, ask):
    agent.deploy("1", GATED, idle_timeout=f"{IDLE}s")
    first = ask()["pid"]
    assert agent.wait_for("idle")["workers"] == []
    wait_until_gone(first)
    with agent.gate() as arrival:
        replies = [in_background(ask) for _ in range(3)]
        woken = arrival()
        assert agent.status["state"] == "starting"
    assert woken in {reply.result(60)["pid"] for reply in replies}
    assert agent.status["restarts"] == 0


@pytest.mark.parametrize("kind", ["call", "call from an agent", "stream", "run"])
def test_an_agent_stays_up_while_it_works(sup, agent, neighbour, kind):
    def stays_up():
        pids = agent.pids
        time.sleep(2.5 * IDLE)
        assert (agent.status["state"], agent.pids) == ("running", pids)

    agent.deploy(idle_timeout=f"{IDLE}s")
    if kind == "stream":
        with agent.ticking():
            stays_up()
    elif kind == "run":
        run = {"agent": agent.name, "export": "hold", "input": {"label": "run"}}
        assert sup.http.post("/v1/runs", json=run).status_code == 202
        wait_until((agent.workspace / "held-run").exists)
        stays_up()
        (agent.workspace / "held-run").unlink()
    else:
        held = Held(agent, through=None if kind == "call" else neighbour)
        stays_up()
        held.release()
    agent.wait_for("idle")


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_health_checks_neither_keep_an_agent_up_nor_wake_it(sup, agent, protocol):
    def state_after_a_check():
        if protocol == "http":
            assert sup.http.get(f"/agents/{agent.name}/health").status_code == 200
        else:
            reply = health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(), metadata=[("par-agent", agent.name)]
            )
            assert reply.status == reply.SERVING
        return agent.status["state"]

    agent.deploy(idle_timeout=f"{IDLE}s")
    with grpc.insecure_channel(sup.grpc_target) as channel:
        wait_until(lambda: state_after_a_check() == "idle")
        assert agent.status["state"] == "idle"
        assert state_after_a_check() == "idle"
    assert sup.http.get(f"/agents/{agent.name}").status_code == 200
    assert agent.logs.count("Started 1") == 1


def test_past_the_limit_in_flight_a_caller_gets_429_with_retry_after(sup, agent, neighbour):
    agent.deploy()
    held = [Held(agent) for _ in range(4)]
    reply = agent.call()
    assert (reply.status_code, reply.json()["error"]["code"]) == (429, "overloaded")
    assert int(reply.headers["retry-after"]) > 0
    assert neighbour.result("relay", agent=agent.name) == {"status": 429, "code": "overloaded"}
    with sup.grpc() as stub, pytest.raises(grpc.RpcError) as refusal:
        stub.Invoke(invocation(agent.name, "who"))
    assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert [call.release().status_code for call in held] == [200] * 4
    assert agent.call().status_code == 200


@pytest.mark.heavy
def test_an_agent_may_have_thousands_of_calls_waiting_for_another_to_wake(agent, neighbour):
    agent.deploy("1", GATED, idle_timeout=f"{IDLE}s").wait_for("idle")
    with agent.gate() as arrival:
        statuses = in_background(neighbour.result, "fan_out", agent=agent.name, calls=9000)
        arrival()
        wait_until((neighbour.workspace / "fanned-out").exists)
        assert neighbour.call().status_code == 200
    assert {200} <= set(statuses.result(120)) <= {200, 429}
    assert neighbour.status["restarts"] == 0
