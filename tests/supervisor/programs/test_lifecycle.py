"""A Node agent through crashes, limits, idling, upgrades and the supervisor's end."""

import itertools
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.supervisor.programs.node import node_agent
from tests.support import runs
from tests.support.supervisor import Supervisor, invocation, read_events, wait_until

pytestmark = pytest.mark.heavy

# The shell stays, as npm would, so the server is the worker's grandchild.
THROUGH_A_SHELL = "node server.js; true"


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as executor:
        yield executor


@pytest.mark.parametrize("route", ["exit", "exports/exit"])
def test_an_exit_is_a_crash_and_its_call_is_not_repeated(sup, tmp_path, route):
    name = f"exits-{len(route)}"
    sup.deploy(node_agent(tmp_path, name))
    sup.result(name, "echo")
    reply = sup.http.post(f"/agents/{name}/{route}", json={"id": "once"})
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "worker_died")
    wait_until(lambda: sup.status(name)["restarts"] == 1)
    assert "`node` ended with exit status 7" in sup.status(name)["last_error"]
    assert sup.result(name, "echo") == {}
    assert runs.notes(sup, name, "calls") == ["once"]
    counted = [line for line in sup.http.get("/metrics").text.split("\n") if name in line]
    assert any('export="echo"' in line for line in counted)


def test_replicas_and_a_stop(sup, tmp_path):
    sup.deploy(node_agent(tmp_path, "pair", replicas=2, affinity="user", command=THROUGH_A_SHELL))
    pids = {sup.result("pair", "about")["pid"] for _ in range(4)}
    assert len(pids) == 2
    assert len({sup.result("pair", "about", {"user": "ada"})["pid"] for _ in range(4)}) == 1
    sup.act("pair", "stop")
    assert all((sup.workspace("pair") / f"stopped-{pid}").exists() for pid in pids)


def test_a_call_ends_with_its_timeout_its_caller_or_its_token(sup, tmp_path, pool):
    sup.deploy(node_agent(tmp_path, "waits"))
    workspace = sup.workspace("waits")
    made = sup.http.post("/v1/tokens", json={"label": "brief"}).json()
    call = pool.submit(sup.call, "waits", "wait", {"file": "revoked"}, made["token"])
    wait_until((workspace / "revoked.begun").exists)
    sup.http.delete(f"/v1/tokens/{made['id']}").raise_for_status()
    assert call.result().status_code == 401
    wait_until((workspace / "revoked.closed").exists)

    with sup.http.stream("POST", "/agents/waits/exports/forever") as reply:
        next(reply.iter_lines())
    wait_until(lambda: sup.status("waits")["workers"][0]["in_flight"] == 0)

    sup.configure("waits", {"timeout": "0.3s"})
    for route in ("wait", "exports/wait"):
        assert sup.http.post(f"/agents/waits/{route}", json={"file": "late"}).status_code == 504


def test_it_stays_up_while_its_health_says_busy(sup, tmp_path):
    (workspace := sup.workspace("busy")).mkdir()
    (workspace / "busy").touch()
    sup.deploy(node_agent(tmp_path, "busy", health="/ping", idle_timeout="0.2s"))
    pid = sup.result("busy", "about")["pid"]
    wait_until(lambda: len(runs.notes(sup, "busy", "pings")) > 5)
    assert sup.result("busy", "about")["pid"] == pid

    sup.deploy(node_agent(tmp_path, "busy", version="2", idle_timeout="0.2s"))
    sup.wait_for_state("busy", "idle")
    assert not ended(pid), "an upgrade waits for the old version's job too"
    (workspace / "busy").unlink()
    wait_until(lambda: ended(pid))
    assert sup.result("busy", "about")["pid"] != pid


@pytest.mark.parametrize("route", ["about", "exports/about"])
def test_calls_that_skip_the_worker_keep_it_awake(sup, tmp_path, route):
    name, pids = f"awake-{len(route)}", set()
    sup.deploy(node_agent(tmp_path, name, idle_timeout="4s"))
    for _ in range(50):
        pids.add(sup.http.post(f"/agents/{name}/{route}").json()["pid"])
        time.sleep(0.1)
    assert len(pids) == 1
    sup.wait_for_state(name, "idle")


def test_memory_is_limited_but_address_space_is_not(sup, tmp_path):
    sup.deploy(node_agent(tmp_path, "grows", resources={"memory": "200MB"}))
    program = psutil.Process(sup.result("grows", "about")["pid"])
    assert program.rlimit(psutil.RLIMIT_DATA)[0] not in range(2**50)
    assert sup.call("grows", "grow").status_code == 502
    wait_until(lambda: sup.status("grows")["restarts"] == 1)
    assert "memory" in sup.status("grows")["last_error"]


def test_a_hang_old_streams_and_a_killed_supervisor(tmp_path):
    with Supervisor(tmp_path, "--hang-grace", "3s", "--upgrade-timeout", "1s") as sup:
        sup.deploy(node_agent(tmp_path, "hangs", health="/ping", timeout="2s"))
        assert sup.call("hangs", "spin").status_code == 504
        wait_until(lambda: sup.status("hangs")["restarts"] == 1, 60)
        error = sup.status("hangs")["last_error"]
        assert "hung" in error and "does not answer GET /ping" in error

        sup.deploy(node_agent(tmp_path, "node", command=THROUGH_A_SHELL))
        with (
            sup.http.stream("POST", "/agents/node/exports/forever") as export,
            sup.http.stream("POST", "/agents/node/forever") as route,
        ):
            sup.act("node", "restart")
            assert list(read_events(export.iter_lines()))[-1][1]["error"]["code"] == "replaced"
            with pytest.raises(httpx.RemoteProtocolError):
                route.read()

        pid = sup.result("node", "about")["pid"]
        sup.stop(signal.SIGKILL)
        wait_until(lambda: ended(pid))
        sup.start()
        assert sup.result("node", "echo") == {}


def test_twenty_upgrades_under_load_lose_no_call(sup, tmp_path, pool):
    def deploy(version):
        keys = {"version": str(version), "environment": {"VERSION": str(version)}}
        sup.deploy(
            node_agent(tmp_path, "busiest", command="node server.js 8080", port=8080, **keys)
        )

    def by_route(input):
        return sup.http.post("/agents/busiest/record", json=input).raise_for_status().json()

    def by_export(input):
        return sup.result("busiest", "record", input)

    def by_grpc(input):
        return json.loads(stub.Invoke(invocation("busiest", "record", input)).output_json)

    def by_agent(input):
        reply = sup.result("front", "call", {"agent": "busiest", "name": "record", "input": input})
        assert reply["status"] == 200, reply
        return json.loads(reply["text"])

    def repeat(way, seen):
        while not stopping.is_set():
            reply = way({"id": (number := next(numbers))})
            assert reply["id"] == number
            seen.append(reply)

    def all_reached(version):
        for client in clients:
            assert not client.done(), client.result()
        return all(seen and seen[-1]["version"] == str(version) for seen in replies)

    numbers, stopping = itertools.count(), threading.Event()
    deploy(0)
    sup.deploy(node_agent(tmp_path, "front", calls=["busiest"]))
    ways = [by_route, by_export, by_grpc, by_agent] * 2
    replies = [[] for _ in ways]
    with sup.grpc() as stub:
        clients = [pool.submit(repeat, *each) for each in zip(ways, replies, strict=True)]
        try:
            for version in range(1, 21):
                deploy(version)
                wait_until(lambda version=version: all_reached(version), 90)
        finally:
            stopping.set()
        for client in clients:
            client.result()
    served = sorted(map(int, runs.notes(sup, "busiest", "calls")))
    assert served == list(range(next(numbers))), "each call reached a program exactly once"
    assert sup.status("busiest")["restarts"] == 0
