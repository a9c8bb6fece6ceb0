"""An agent's own app and gRPC services, through the proxy."""

import gzip
import hashlib
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import psutil
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support.supervisor import wait_until

SITE = "/agents/site"
ROUTED = [("par-agent", "site")]


def test_a_gzip_reply_keeps_its_bytes_and_headers(sup):
    zipped = gzip.compress(b"squeeze me " * 100, mtime=0)
    with sup.http.stream("GET", f"{SITE}/gzip") as reply:
        assert b"".join(reply.iter_raw()) == zipped
    assert [(name, value) for name, value in reply.headers.multi_items() if name != "date"] == [
        ("content-encoding", "gzip"),
        ("etag", '"1"'),
        ("content-length", str(len(zipped))),
    ]


def test_cookies_stay_two_headers_and_reach_no_other_client(sup):
    reply = httpx.get(f"{sup.url}{SITE}/cookies")
    assert [cookie[:3] for cookie in reply.headers.get_list("set-cookie")] == ["a=1", "b=2"]
    assert "cookie" not in dict(httpx.get(f"{sup.url}{SITE}/request").json()["headers"])


def test_the_app_sees_the_request_as_it_was_sent(sup):
    headers = [("x-twice", "1"), ("x-twice", "2"), ("connection", "x-hop"), ("x-hop", "1")]
    seen = sup.http.get(f"{SITE}/request?q=a%20b", headers=headers).json()
    assert seen["url"] == f"{sup.url}{SITE}/request?q=a%20b"
    assert [value for name, value in seen["headers"] if name == "x-twice"] == ["1", "2"]
    assert not {"x-hop", "connection", "par-ticket"} & set(dict(seen["headers"]))
    assert (seen["greeting"], seen["principal"]) == ("from the lifespan", "admin")


def test_head_204_and_304_have_no_body_and_keep_the_connection_usable(sup):
    head = sup.http.head(f"{SITE}/gzip")
    assert (head.status_code, head.content) == (200, b"") and int(head.headers["content-length"])
    for code in (204, 304, 418):
        reply = sup.http.get(f"{SITE}/status/{code}")
        assert (reply.status_code, reply.content) == (code, b"")


def test_expect_100_continue(sup):
    with socket.create_connection(("127.0.0.1", sup.port), timeout=30) as client:
        client.sendall(
            b"POST /agents/site/upload HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n"
            b"expect: 100-continue\r\ncontent-length: 4\r\n\r\n"
        )
        assert client.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(b"data")
        assert hashlib.sha256(b"data").hexdigest().encode() in client.makefile("rb").read()


def _resident(sup):
    pids = (sup.process.pid, sup.status("site")["workers"][0]["pid"])
    return sum(psutil.Process(pid).memory_info().rss for pid in pids)


def test_a_chunked_upload_takes_flat_memory(sup):
    before, peaks, digest = _resident(sup), [], hashlib.sha256()

    def chunks():
        for number in range(200):
            digest.update(chunk := bytes([number]) * 2**20)
            yield chunk
            if number % 50 == 49:
                peaks.append(_resident(sup))

    assert (
        httpx.post(f"{sup.url}{SITE}/upload", content=chunks(), timeout=120).json()
        == digest.hexdigest()
    )
    assert max(peaks) - before < 40 * 2**20


def test_a_slow_reader_of_a_gigabyte_holds_the_sender_back(sup):
    before, produced = _resident(sup), []

    def sender_has_stalled():
        produced.append(sup.http.get(f"{SITE}/counts").json()["chunks"])
        return len(produced) > 10 and len(set(produced[-10:])) == 1

    with httpx.stream("GET", f"{sup.url}{SITE}/download?megabytes=1024", timeout=120) as reply:
        wait_until(sender_has_stalled)
        assert 0 < produced[-1] < 64
        assert _resident(sup) - before < 40 * 2**20
        assert sum(map(len, reply.iter_raw())) == 2**30


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("/request", "/agents/site/request"),
        ("/agents/site/request", "/agents/site/request"),
        ("{url}/request?a=1", "{url}/agents/site/request?a=1"),
        ("request", "request"),
        ("https://elsewhere.invalid/x", "https://elsewhere.invalid/x"),
        ("//elsewhere.invalid/x", "//elsewhere.invalid/x"),
    ],
)
def test_a_redirect_stays_under_the_agents_prefix(sup, given, expected):
    reply = sup.http.get(f"{SITE}/go", params={"to": given.format(url=sup.url)})
    assert reply.headers["location"] == expected.format(url=sup.url)


def test_the_apps_own_docs_and_static_files_stay_under_the_prefix(sup):
    assert sup.http.get(f"{SITE}/request/").headers["location"] == f"{sup.url}{SITE}/request"
    assert f"{SITE}/openapi.json" in sup.http.get(f"{SITE}/docs").text
    document = sup.http.get(f"{SITE}/openapi.json").json()
    assert {"/request", "/exports/ping"} <= set(document["paths"])
    assert document["servers"] == [{"url": SITE}]
    assert sup.http.get(f"{SITE}/health").json()["status"] == "ok"
    assert "Static" in sup.http.get(f"{SITE}/ui", follow_redirects=True).text
    assert sup.http.get(f"{SITE}/ui/%2e%2e/main.py").status_code == 404


def test_a_connection_that_the_worker_closes_as_it_is_reused_causes_no_error(sup):
    def calls(_):
        with httpx.Client(base_url=sup.url, timeout=60) as client:
            paths = (f"{SITE}/boom", f"{SITE}/exports/ping") * 25
            return [client.post(path).status_code for path in paths]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(calls, range(8))) == [[500, 200] * 25] * 8
    assert sup.http.get(f"{SITE}/counts").json()["boom"] == 200


def test_a_reply_that_breaks_off_does_not_look_complete(sup):
    with pytest.raises(httpx.RemoteProtocolError):
        sup.http.get(f"{SITE}/cut")


def test_a_websocket_carries_text_bytes_protocol_and_close_code(sup):
    url = f"ws://127.0.0.1:{sup.port}"
    with connect(f"{url}{SITE}/socket", subprotocols=["chat"], max_size=None) as link:
        assert link.subprotocol == "chat"
        for message in ("héllo", bytes(range(256)) * 8192):
            link.send(message)
            assert link.recv(30) == message
        link.send("bye")
        with pytest.raises(ConnectionClosed):
            link.recv(30)
        assert (link.close_code, link.close_reason) == (4001, "as asked")
    with connect(f"{url}{SITE}/socket"):
        wait_until(lambda: sup.status("site")["workers"][0]["in_flight"] == 1)
    wait_until(lambda: sup.status("site")["workers"][0]["in_flight"] == 0)
    for path, status in ((f"{SITE}/no-socket", 403), ("/agents/nobody/socket", 404)):
        with pytest.raises(InvalidStatus) as refusal:
            connect(url + path)
        assert refusal.value.response.status_code == status


@pytest.fixture
def channel(sup):
    with grpc.insecure_channel(sup.grpc_target) as opened:
        yield opened


def test_own_grpc_methods_of_every_kind(channel):
    reply, call = channel.unary_unary("/demo.Own/Shout").with_call(b"hi", metadata=ROUTED)
    assert reply == b"HI anonymous"
    assert ("early", "1") in call.initial_metadata()
    assert ("late-bin", b"\x00\xff") in call.trailing_metadata()
    two = [b"a", b"b"]
    assert list(channel.stream_stream("/demo.Own/Double")(iter(two), metadata=ROUTED)) == [
        b"aa",
        b"bb",
    ]
    assert list(channel.unary_stream("/demo.Own/Letters")(b"ab", metadata=ROUTED)) == two
    assert channel.stream_unary("/demo.Own/Join")(iter(two), metadata=ROUTED) == b"ab"


@pytest.mark.parametrize(
    ("method", "code", "details"),
    [
        ("Abort", grpc.StatusCode.OUT_OF_RANGE, "too far"),
        ("Refuse", grpc.StatusCode.PERMISSION_DENIED, "Not today."),
        ("Missing", grpc.StatusCode.UNIMPLEMENTED, ""),
    ],
)
def test_own_grpc_errors_pass_through(channel, method, code, details):
    with pytest.raises(grpc.RpcError) as failure:
        channel.unary_unary(f"/demo.Own/{method}")(b"", metadata=ROUTED)
    assert failure.value.code() is code and details in failure.value.details()


def test_own_grpc_gets_the_callers_metadata_but_not_the_token(sup, channel):
    metadata = [*ROUTED, ("authorization", f"Bearer {sup.token}"), ("mine", "kept")]
    seen = channel.unary_unary("/demo.Own/Metadata")(b"", metadata=metadata).decode()
    assert "'mine': 'kept'" in seen and sup.token not in seen


def test_reflection_with_par_agent_lists_that_agents_services(channel):
    ask = iter([reflection_pb2.ServerReflectionRequest(list_services="")])
    [reply] = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
        ask, metadata=ROUTED
    )
    assert "demo.Own" in [service.name for service in reply.list_services_response.service]


def test_the_lifespan_ends_when_the_worker_is_replaced(sup):
    sup.act("site", "restart")
    wait_until((sup.workspace("site") / "shut-down").exists)
