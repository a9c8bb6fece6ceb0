"""Clients that stop sending or reading give up what they hold. Slow ones go on."""

import contextlib
import json
import time

import grpc
import psutil
import pytest

from tests.supervisor.agents.scene import assert_no_fault
from tests.supervisor.agents.surfaces import Talker, raw_request, tool_call
from tests.support.supervisor import Supervisor, invocation, wait_until

PLACES = 2
FLAGS = f"--max-in-flight {PLACES} --drain-timeout 0.2"
pytestmark = pytest.mark.heavy


@pytest.fixture
def agent(sup):
    talker = Talker(sup)
    yield talker
    talker.remove()


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    """An agent with a long timeout, under a supervisor that gives its clients two seconds."""
    folder = tmp_path_factory.mktemp("impatient")
    with Supervisor(folder, *FLAGS.split(), env={"PAR_CLIENT_TIMEOUT": "2s"}) as sup:
        yield Talker(sup).deploy()
    assert_no_fault(sup)


def export(agent, label):
    body = json.dumps({"label": label}).encode()
    return raw_request(agent.sup, f"/agents/{agent.name}/exports/stream", body)


def route(agent, label):
    return raw_request(agent.sup, f"/agents/{agent.name}/stream?label={label}")


def websocket(agent, label):
    return agent.websocket(label, max_queue=1, close_timeout=0)


def mcp(agent, label):
    body = json.dumps(tool_call("stream", label)).encode()
    return raw_request(agent.sup, f"/agents/{agent.name}/mcp", body)


@contextlib.contextmanager
def public_grpc(agent, label):
    with agent.sup.grpc() as stub:
        yield stub.Stream(invocation(agent.name, "stream", {"label": label}))


@contextlib.contextmanager
def own_grpc(agent, label):
    with agent.channel() as channel:
        call = channel.unary_stream("/demo.Own/Stream")
        yield call(label.encode(), metadata=[("par-agent", agent.name)])


@contextlib.contextmanager
def ctx_stream(agent, label):
    caller = Talker(agent.sup).deploy(calls=["*"])
    caller.result("abandon", agent=agent.name, label=label)
    yield
    caller.remove()


@contextlib.contextmanager
def unread_streams(agent, surface, count=PLACES):
    labels = [f"flood-{surface.__name__}-{number}" for number in range(count)]
    kept = []  # gRPC cancels a call that nothing refers to.
    with contextlib.ExitStack() as stack:
        for label in labels:
            kept.append(stack.enter_context(surface(agent, label)))
            agent.await_event("began", label)
        yield labels


def await_room(agent):
    wait_until(lambda: agent.call("version").status_code == 200, message=lambda: "still 429")


@pytest.mark.parametrize("surface", [export, route, websocket, public_grpc, own_grpc, ctx_stream])
def test_a_full_agent_takes_back_the_places_of_unread_streams(agent, surface):
    with unread_streams(agent.deploy(timeout="2s"), surface) as labels:
        await_room(agent)
        wait_until(lambda: any(agent.has("ended", label) for label in labels))


@pytest.mark.parametrize("surface", [export, route, websocket, public_grpc, own_grpc])
@pytest.mark.parametrize("ending", ["crash", "stop"])
def test_the_end_of_a_worker_frees_the_places_of_its_calls(agent, surface, ending):
    with unread_streams(agent.deploy(), surface):
        await_standstill(agent)
        assert agent.call("version").status_code == 429
        if ending == "crash":
            agent.kill()
        else:
            agent.act("stop")
            agent.act("start")
        await_room(agent)


def test_a_grpc_stream_that_lost_its_place_says_so_once_it_is_read(agent):
    with own_grpc(agent.deploy(timeout="1s"), "flood-a") as first:
        agent.await_event("began", "flood-a")
        with agent.websocket("read", max_queue=None):
            await_room(agent)
        with pytest.raises(grpc.RpcError, match="Nothing of this reply was read"):
            list(first)


def await_standstill(agent):
    """Until every buffer is full, and the worker has nothing to do."""
    worker = psutil.Process(agent.pids[0])
    wait_until(lambda: worker.cpu_percent(0.3) == 0)


@pytest.mark.parametrize("surface", [export, route, websocket, mcp])
def test_a_client_that_reads_nothing_loses_its_connection(impatient, surface):
    with unread_streams(impatient, surface) as labels:
        for label in labels:
            impatient.await_event("ended", label)
        await_room(impatient)


def test_a_slow_reader_is_not_cut_off(impatient):
    with export(impatient, "flood-slow") as client:
        for _ in range(40):
            assert client.recv(2**14)
            time.sleep(0.1)  # The pace of the client, far below that of the stream.
        assert not impatient.has("ended", "flood-slow")
    impatient.await_event("ended", "flood-slow")  # The next test needs its place.


@pytest.mark.parametrize("sent", [b"", b'{"label": '])
def test_a_silent_body_gets_408_on_every_route(impatient, sent):
    own = [f"/agents/{impatient.name}/{path}" for path in ("exports/wait", "size", "mcp", "a2a")]
    paths = [*own, "/mcp", "/v1/agents", "/v1/runs", "/v1/tokens", "/v1/topics/news"]
    clients = {path: raw_request(impatient.sup, path, sent, length=100) for path in paths}
    for path, client in clients.items():
        with client, client.makefile("rb") as reply:
            head, _, body = reply.read().partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 408"), (path, head, body)
        assert json.loads(body)["error"]["code"] == "request_timeout"
    await_room(impatient)


def test_a_slow_upload_goes_on_past_every_timeout(impatient):
    agent = Talker(impatient.sup).deploy(timeout="0.5s")
    path, close = f"/agents/{agent.name}/size", "connection: close\r\n"
    with raw_request(agent.sup, path, length=12, headers=close) as client:
        for _ in range(12):
            time.sleep(0.25)  # The pace of the client.
            client.sendall(b"x")
        with client.makefile("rb") as reply:
            assert reply.read().endswith(b"\r\n\r\n12")
