"""Exports through the public ports, over HTTP and gRPC."""

import json
import os
import signal
import socket

import grpc
import httpx
import jsonschema
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from par_wire.protos.agent_pb2 import DescribeRequest, InvokeRequest
from tests.support.supervisor import invocation, read_events, wait_until

Code = grpc.StatusCode


def test_numbers_keep_their_value_and_type(sup):
    given = {"small": 3, "large": 2**53 + 1, "huge": 2**70, "float": 3.0, "text": "é\n\n☃"}
    with sup.grpc() as stub:
        over_grpc = json.loads(stub.Invoke(invocation("functions", "echo", given)).output_json)
    for result in (sup.result("functions", "echo", given), over_grpc):
        assert repr(result) == repr(given)


def test_five_megabytes_go_in_and_out(sup):
    text = "x" * 5 * 2**20
    assert sup.result("functions", "echo", {"text": text}) == {"text": text}
    with sup.grpc() as stub:
        assert (
            stub.Invoke(invocation("functions", "big", {"size": len(text)})).output_json
            == f'"{text}"'
        )
        assert json.loads(stub.Invoke(invocation("functions", "echo", [text])).output_json) == [
            text
        ]


def test_an_empty_body_means_an_empty_object(sup):
    assert sup.http.post("/agents/hello/exports/greet").json() == {"message": "Hello, world!"}


@pytest.mark.parametrize(
    ("agent", "export", "body", "status", "code", "grpc_code", "words"),
    [
        ("nobody", "greet", "{}", 404, "unknown_agent", Code.NOT_FOUND, "par-supervisor status"),
        ("hello", "gret", "{}", 404, "unknown_export", Code.NOT_FOUND, "exports are: greet"),
        ("hello", "greet", "{oops", 400, "malformed_json", Code.INVALID_ARGUMENT, "line 1"),
        ("hello", "greet", '{"name": 5}', 422, "invalid_input", Code.INVALID_ARGUMENT, "name:"),
        ("functions", "fail", "{}", 500, "handler_error", Code.INTERNAL, "ValueError: no good"),
        ("functions", "refuse", "{}", 409, "out_of_stock", Code.ABORTED, "None left."),
        ("functions", "private", "{}", 403, "internal_export", Code.PERMISSION_DENIED, "agents"),
    ],
)
def test_both_protocols_give_the_same_error(
    sup, agent, export, body, status, code, grpc_code, words
):
    request_id = {"x-request-id": "trace-1"}
    reply = sup.http.post(f"/agents/{agent}/exports/{export}", content=body, headers=request_id)
    error = reply.json()["error"]
    assert (reply.status_code, error["code"], error["request_id"]) == (status, code, "trace-1")
    assert list(error) == ["code", "message", "details", "request_id"]
    assert words in error["message"]
    with sup.grpc() as stub, pytest.raises(grpc.RpcError) as failure:
        request = InvokeRequest(agent=agent, export=export, input_json=body)
        stub.Invoke(request, metadata=list(request_id.items()))
    assert failure.value.code() is grpc_code
    assert json.loads(dict(failure.value.trailing_metadata())["par-error-bin"]) == reply.json()


def test_a_handlers_traceback_is_logged_with_the_request_id(sup):
    reply = sup.call("functions", "fail")
    wait_until(lambda: reply.headers["x-request-id"] in sup.logs("functions"))
    wait_until(lambda: 'raise ValueError("no good")' in sup.logs("functions"))


def test_a_body_past_the_limit_is_refused_before_it_is_sent(sup):
    with socket.create_connection(("127.0.0.1", sup.port)) as client:
        client.sendall(
            b"POST /agents/functions/exports/echo HTTP/1.1\r\nhost: localhost\r\n"
            b"expect: 100-continue\r\ncontent-length: 9000000\r\n\r\n"
        )
        assert client.recv(4096).startswith(b"HTTP/1.1 413")
    chunks = (b" " * 2**20 for _ in range(9))
    assert sup.http.post("/agents/functions/exports/echo", content=chunks).status_code == 413
    with sup.grpc() as stub, pytest.raises(grpc.RpcError) as failure:
        stub.Invoke(invocation("functions", "echo", ["x" * 9 * 2**20]))
    assert failure.value.code() is Code.RESOURCE_EXHAUSTED


def test_a_result_that_the_supervisor_must_hold_whole_has_the_same_limit(sup):
    with sup.grpc() as stub, pytest.raises(grpc.RpcError) as failure:
        stub.Invoke(invocation("functions", "big", {"size": 9 * 2**20}))
    assert failure.value.code() is Code.RESOURCE_EXHAUSTED
    assert "--max-body" in failure.value.details()


def test_endless_headers_are_cut_off(sup):
    with socket.create_connection(("127.0.0.1", sup.port), timeout=30) as client:
        client.sendall(b"GET /healthz HTTP/1.1\r\nfiller: " + b"x" * 140_000)
        assert client.recv(4096).startswith(b"HTTP/1.1 400")


def test_a_stream_ends_with_done_or_with_its_error(sup):
    assert sup.stream("functions", "count", {"up_to": 3}) == [0, 1, 2]
    failing = {"up_to": 1, "then_fail": True}
    reply = sup.call("functions", "count", failing)
    assert reply.headers["content-type"] == "text/event-stream"
    first, (event, data) = read_events(reply.text.split("\n"))
    assert (first, event, data["error"]["code"]) == ((None, 0), "error", "ran_dry")
    assert sup.call("functions", "count", {"up_to": "many"}).status_code == 422
    with sup.grpc() as stub:
        items = stub.Stream(invocation("functions", "count", failing))
        assert next(items).output_json == "0"
        with pytest.raises(grpc.RpcError) as failure:
            next(items)
        assert failure.value.code() is Code.ABORTED
        assert len(list(stub.Stream(invocation("hello", "greet")))) == 1


@pytest.mark.parametrize("silence", [1, pytest.param(70, marks=pytest.mark.heavy)])
def test_events_arrive_after_a_long_silence(sup, silence):
    assert sup.stream("functions", "count", {"up_to": 2, "pause": silence}) == [0, 1]


@pytest.mark.parametrize("export", ["endless", "wait"])
def test_handlers_are_cancelled_when_200_clients_leave(sup, export):
    clients = [socket.create_connection(("127.0.0.1", sup.port)) for _ in range(200)]
    for client in clients:
        client.sendall(b"POST /agents/functions/exports/%s HTTP/1.1\r\n\r\n" % export.encode())
    wait_until(lambda: sup.result("functions", "live") == 200)
    for client in clients:
        client.close()
    wait_until(lambda: sup.result("functions", "live") == 0)
    assert sup.result("hello", "greet") and sup.result("site", "ping") == "pong"
    wait_until(lambda: sup.status("functions")["workers"][0]["in_flight"] == 0)


def test_a_grpc_client_that_leaves_or_times_out_cancels_the_handler(sup):
    with sup.grpc() as stub:
        items = stub.Stream(invocation("functions", "endless"))
        next(items)
        items.cancel()
        with pytest.raises(grpc.RpcError) as failure:
            stub.Invoke(invocation("functions", "wait"), timeout=0.3)
        assert failure.value.code() is Code.DEADLINE_EXCEEDED
        wait_until(lambda: sup.result("functions", "live") == 0)
        seen = json.loads(stub.Invoke(invocation("functions", "who"), timeout=60).output_json)
    assert 30 < seen["remaining"] < 62


def test_a_call_that_a_handler_began_is_never_sent_again(sup):
    sup.result("functions", "live")  # So that the next call reuses a connection.
    reply = sup.call("functions", "die")
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "worker_died")
    assert sup.result("functions", "live") == 0
    assert (sup.workspace("functions") / "deaths").read_text() == "x"


def test_a_stream_whose_worker_dies_ends_with_an_error_event(sup):
    with sup.http.stream("POST", "/agents/functions/exports/endless") as reply:
        events = read_events(reply.iter_lines())
        os.kill(next(events)[1], signal.SIGKILL)
        [(event, data)] = events
    assert (event, data["error"]["code"], data["status"]) == ("error", "worker_died", 502)


def test_exports_are_described_with_schemas_that_fit(sup):
    sup.result("functions", "live")  # Waits out a restart, which would change its state.
    listed = {agent["name"]: agent for agent in sup.http.get("/agents").json()["agents"]}
    assert listed["functions"] == sup.http.get("/agents/functions").json()
    exports = {export["name"]: export for export in listed["functions"]["exports"]}
    assert "private" not in exports and exports["count"]["streaming"]
    jsonschema.validate({"up_to": 2}, exports["count"]["input_schema"])
    assert not jsonschema.Draft202012Validator(exports["count"]["input_schema"]).is_valid({})
    assert exports["count"]["output_schema"] == {"type": "integer"}
    with sup.grpc() as stub:
        described = stub.Describe(DescribeRequest(agent="functions"))
    assert [export.name for export in described.exports] == list(exports)


def test_each_agent_has_its_default_pages(sup):
    assert sup.http.get("/agents/hello/health").json()["status"] == "ok"
    assert "openapi.json" in sup.http.get("/agents/hello/docs").text
    document = sup.http.get("/agents/hello/openapi.json").json()
    assert (list(document["paths"]), document["servers"]) == (
        ["/exports/greet"],
        [{"url": "/agents/hello"}],
    )
    assert sup.http.get("/agents/hello/missing").json()["error"]["code"] == "not_found"
    assert sup.http.get("/missing").json()["error"]["code"] == "not_found"
    assert sup.http.get("/agents/hello/exports/greet").status_code == 405
    assert "/v1/agents" in sup.http.get("/openapi.json").json()["paths"]


def test_health_and_reflection_are_on_the_public_port_and_on_workers(sup):
    worker = sup.status("hello")["workers"][0]
    assert worker["grpc_port"] == worker["http_port"] + 10000
    assert httpx.get(f"http://127.0.0.1:{worker['http_port']}/health").status_code == 200
    for target in (sup.grpc_target, f"127.0.0.1:{worker['grpc_port']}"):
        with grpc.insecure_channel(target) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert check.status == health_pb2.HealthCheckResponse.SERVING
            reflected = ProtoReflectionDescriptorDatabase(channel)
            assert "par.v1.Agent" in reflected.get_services()
            assert reflected.FindFileContainingSymbol("par.v1.Agent").package == "par.v1"
