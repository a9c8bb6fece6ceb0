"""Ordinary habits of clients and of authors that a plain uvicorn proxy would get wrong."""

import json
import socket

import grpc
import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.supervisor import invocation, wait_until

HABITS = "/agents/habits"
ECHO = b"POST /agents/functions/exports/echo HTTP/1.1\r\nhost: localhost\r\n"


@pytest.fixture
def client(sup):
    with socket.create_connection(("127.0.0.1", sup.port), timeout=30) as connection:
        yield connection


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_http2_is_declined_and_the_body_kept(sup, chunked):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMA"}
    for size in (1, 500_000):
        body = json.dumps({"text": "x" * size}).encode()
        content = iter([body]) if chunked else body
        reply = sup.http.post("/agents/functions/exports/echo", content=content, headers=offer)
        assert reply.json() == json.loads(body)


def test_an_offer_that_arrives_with_its_body_and_the_next_request(client):
    offer = ECHO + b"connection: upgrade\r\nupgrade: h2c\r\ncontent-length: 3\r\n\r\n"
    client.sendall(offer + b'"a"' + offer + b'"b"' + ECHO + b"connection: close\r\n\r\n")
    replies = client.makefile("rb").read().split(b"HTTP/1.1 200")[1:]
    assert [reply.partition(b"\r\n\r\n")[2] for reply in replies] == [b'"a"', b'"b"', b"{}"]


def test_an_http_1_0_client_gets_a_stream_without_chunks(client):
    body = b'{"up_to": 2}'
    head = b"POST /agents/functions/exports/count HTTP/1.0\r\ncontent-length: %d\r\n\r\n"
    client.sendall(head % len(body) + body)
    head, _, events = client.makefile("rb").read().partition(b"\r\n\r\n")
    assert b"transfer-encoding" not in head
    assert events == b"data: 0\n\ndata: 1\n\nevent: done\ndata: {}\n\n"


@pytest.mark.parametrize(
    ("start", "again"),
    [
        (ECHO + b"transfer-encoding: chunked\r\n\r\n0\r\n", b"trailer: %s\r\n" % (b"x" * 53)),
        (b"", b"GET /healthz HTTP/1.1\r\nhost: localhost\r\nsize: 64 bytes......\r\n\r\n"),
    ],
    ids=["trailers", "pipelining"],
)
def test_a_client_cannot_make_the_supervisor_collect_without_end(client, start, again):
    with pytest.raises(ConnectionError):
        client.sendall(start)
        for _ in range(1000):
            client.sendall(again * 512)


def test_an_agents_websocket_message_has_the_same_limit_as_a_clients(sup):
    with connect(f"ws://127.0.0.1:{sup.port}{HABITS}/large", max_size=None) as link:
        link.send(str(9 * 2**20))
        with pytest.raises(ConnectionClosed):
            link.recv(30)


def test_a_background_task_that_fails_harms_no_later_call(sup):
    assert sup.http.post(f"{HABITS}/background").status_code == 200
    assert sup.result("habits", "outlast") == "unharmed"
    wait_until(lambda: "a background task failed" in sup.logs("habits"))


@pytest.mark.parametrize(
    ("path", "status", "code"), [("refuse", 409, "out_of_stock"), ("call", 502, "call_failed")]
)
def test_pars_errors_work_in_own_routes(sup, path, status, code):
    reply = sup.http.get(f"{HABITS}/{path}", headers={"x-request-id": "mine"})
    assert reply.status_code == status
    assert (reply.json()["error"]["code"], reply.json()["error"]["request_id"]) == (code, "mine")


def test_an_error_with_odd_parts_is_still_strict_json(sup):
    error = json.loads(sup.call("habits", "odd_details").text, parse_constant=pytest.fail)["error"]
    assert (error["message"], error["details"]) == ("not text", {"x": None})
    with sup.grpc() as stub, pytest.raises(grpc.RpcError) as failure:
        stub.Invoke(invocation("habits", "odd_details"))
    assert failure.value.details() == "not text"


def test_a_forked_child_keeps_no_connection_open(sup):
    sup.result("habits", "keep_child")
    with pytest.raises(httpx.RemoteProtocolError):
        sup.http.get(f"{HABITS}/cut", timeout=30)


def test_ending_a_multiprocessing_pool_ends_only_its_children(sup):
    pid = sup.result("habits", "pool")
    assert sup.call("habits", "pool", {"fail": True}).json()["error"]["code"] == "out_of_stock"
    assert sup.result("habits", "pool") == pid


def test_a_secret_is_masked_in_the_failure_of_an_own_grpc_service(sup):
    sup.http.put("/v1/agents/habits/secrets/KEY", json={"value": "hunter2"}).raise_for_status()
    with grpc.insecure_channel(sup.grpc_target) as channel, pytest.raises(grpc.RpcError) as failure:
        channel.unary_unary("/demo.Own/LogIn")(b"", metadata=[("par-agent", "habits")])
    assert "[secret] was refused" in failure.value.details()
