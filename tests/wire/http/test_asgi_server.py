"""Apps and clients get from PAR's ASGI server what they get from uvicorn, run here beside it."""

import asyncio
import contextlib
import re
import ssl
import subprocess

import pytest
import uvicorn
import uvloop
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Frame, Opcode

from par_wire.http import websocket_connection
from par_wire.http.exchange import exchange_of
from par_wire.http.host import HttpHost, listen
from par_wire.http.lifespan import StartupFailed

MAX_MESSAGE = 1000


@contextlib.asynccontextmanager
async def par(app, tls=None):
    listener, host = listen("127.0.0.1", 0), HttpHost(app, max_message=MAX_MESSAGE)
    port = listener.getsockname()[1]
    await host.start([listener], tls)
    try:
        yield port
    finally:
        await host.close(grace=0.1)


@contextlib.asynccontextmanager
async def reference(app):
    listener = listen("127.0.0.1", 0)
    options = {"log_config": None, "server_header": False, "proxy_headers": False}
    config = uvicorn.Config(
        app, http="httptools", ws="websockets-sansio", ws_max_size=MAX_MESSAGE, **options
    )
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    while not server.started:
        await asyncio.sleep(0.001)
    try:
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
        await serving


def on_both(scenario):
    """What the scenario returns with PAR's server, which must be what it returns with uvicorn."""

    async def run():
        async with asyncio.timeout(30):
            return await scenario(par), await scenario(reference)

    ours, theirs = uvloop.run(run())
    assert ours == theirs
    return ours


async def raw(port, request):
    """All that comes back until the server closes."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        writer.write(request)
        return re.sub(rb"(?i)date: [^\r]+ GMT", b"date: now", await reader.read())


def start(status=200, *headers):
    return {"type": "http.response.start", "status": status, "headers": list(headers)}


def body(data=b"", more=False):
    return {"type": "http.response.body", "body": data, "more_body": more}


LENGTH = (b"Content-Length", b"2")
RESPONSES = {
    "sized": [start(200, LENGTH, (b"a", b"1"), (b"a", b"\xe9\t2")), body(b"o", True), body(b"k")],
    "chunked": [start(), body(b"a" * 17, True), body(b"", True), body(memoryview(b"b"))],
    "own-chunks": [start(200, (b"transfer-encoding", b"Chunked")), body(b"ok")],
    "closing": [start(200, LENGTH, (b"connection", b"x, Close")), body(b"ok")],
    "no-content": [start(204), body()],
    "not-modified": [start(304), body()],
    "no-content-with-body": [start(204), body(b"ok")],
    "unnamed-status": [start(599, LENGTH), body(b"ok")],
    "impossible-status": [start(600), body()],
    "too-long": [start(200, LENGTH), body(b"okay")],
    "too-short": [start(200, LENGTH), body(b"o")],
    "unfinished": [start(), body(b"o", True)],
    "injected-value": [start(200, (b"a", b"1\r\nb: 2")), body()],
    "injected-line-end": [start(200, (b"a", b"1\n")), body()],
    "injected-name": [start(200, (b"a: 1\r\nb", b"2")), body()],
    "silent": [],
    "body-first": [body(b"ok")],
    "two-starts": [start(), start()],
    "after-the-end": [start(200, LENGTH), body(b"ok"), body(b"more")],
}


async def scripted(scope, receive, send):
    assert scope["type"] == "http"
    for message in RESPONSES[scope["path"][1:]]:
        await send(message)


@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_responses_are_framed_and_checked(method):
    async def scenario(server):
        async with server(scripted) as port:
            request = "{} /{} HTTP/1.1\r\nconnection: close\r\n\r\n"
            return {n: await raw(port, request.format(method, n).encode()) for n in RESPONSES}

    replies = on_both(scenario)
    assert replies["injected-value"] == replies["injected-name"] == b""
    assert replies["silent"].startswith(b"HTTP/1.1 500 ")
    assert replies["sized"].endswith(b"\r\n\r\nok" if method == "GET" else b"\r\n\r\n")


def test_pipelined_requests_are_answered_in_order_until_one_closes():
    names = ["sized", "chunked", "no-content", "closing"]

    async def scenario(server):
        async with server(scripted) as port:
            return await raw(port, "".join(f"GET /{n} HTTP/1.1\r\n\r\n" for n in names).encode())

    assert re.findall(rb"HTTP/1.1 (\d+)", on_both(scenario)) == [b"200", b"200", b"204", b"200"]


async def test_http_1_0_gets_no_chunks():
    async with par(scripted) as port:
        reply = await raw(port, b"GET /chunked HTTP/1.0\r\n\r\n")
    assert reply.endswith(b"connection: close\r\n\r\n" + b"a" * 17 + b"b")


async def live(scope, receive, send):
    await receive()
    scope["state"]["pool"] = "open"
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await send({"type": "lifespan.shutdown.complete"})


def test_the_scopes_of_a_request_a_websocket_and_a_lifespan():
    async def scenario(server):
        scopes = {}

        async def app(scope, receive, send):
            scopes[scope["type"]] = {**scope, "state": dict(scope["state"])}
            if scope["type"] == "lifespan":
                await live(scope, receive, send)
                return
            scope["state"]["pool"] = "changed in a copy"
            assert scope["server"] == ("127.0.0.1", port)
            scopes[scope["type"]] |= {"server": None, "client": scope["client"][0]}

        async with server(app) as port:
            await raw(port, b"PUT /a%20b/%C3%A9?q=%20 HTTP/1.1\r\nX-A: 1 \r\nx-a: \xe9\r\n\r\n")
            await raw(port, handshake(b"/a%20b?q=1", b"Sec-WebSocket-Protocol: a, b\r\n"))
        return scopes

    scopes = on_both(scenario)
    assert (scopes["http"]["path"], scopes["http"]["client"]) == ("/a b/é", "127.0.0.1")
    assert scopes["websocket"]["state"] == {"pool": "open"}


def test_a_body_is_asked_for_only_when_the_app_reads_it():
    async def app(scope, receive, send):
        assert scope["type"] == "http"
        data, more = b"", scope["path"] == "/read"
        while more:
            message = await receive()
            data, more = data + message["body"], message["more_body"]
        await send(start())
        await send(body(data))

    async def scenario(server):
        head = (
            b"POST %s HTTP/1.1\r\nexpect: 100-Continue\r\nconnection: close\r\n"
            b"transfer-encoding: chunked\r\n\r\n"
        )
        async with server(app) as port:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            with contextlib.closing(writer):
                writer.write(head % b"/read")
                interim = await reader.readuntil(b"\r\n\r\n")
                writer.write(b"1\r\no\r\n1\r\nk\r\n0\r\n\r\n")
                echoed = (await reader.read()).partition(b"\r\n\r\n")[2]
            return interim, echoed, (await raw(port, head % b"/ignore"))[:12]

    expected = (b"HTTP/1.1 100 Continue\r\n\r\n", b"2\r\nok\r\n0\r\n\r\n", b"HTTP/1.1 200")
    assert on_both(scenario) == expected


async def test_an_app_that_does_not_read_holds_up_the_upload():
    transports = asyncio.Queue()

    async def app(scope, receive, send):
        assert scope["type"] == "http"
        transports.put_nowait(exchange_of(receive).transport)
        await released.wait()
        size, more = 0, True
        while more:
            message = await receive()
            size, more = size + len(message["body"]), message["more_body"]
        await send(start(200, (b"size", b"%d" % size)))
        await send(body())

    released, head = asyncio.Event(), b"PUT / HTTP/1.0\r\ncontent-length: 8000000\r\n\r\n"
    async with par(app) as port, asyncio.timeout(30):
        reply = asyncio.create_task(raw(port, head + bytes(8_000_000)))
        transport = await transports.get()
        while transport.is_reading():
            await asyncio.sleep(0.001)
        released.set()
        assert b"size: 8000000" in await reply


@pytest.mark.parametrize("phase", ["startup", "shutdown"])
async def test_a_failed_lifespan_logs_the_apps_message(phase, caplog):
    async def app(scope, receive, send):
        while (await receive())["type"] != f"lifespan.{phase}":
            await send({"type": "lifespan.startup.complete"})
        await send({"type": f"lifespan.{phase}.failed", "message": "100% of the pool is down"})
        raise SystemExit

    host = HttpHost(app)
    with pytest.raises(StartupFailed) if phase == "startup" else contextlib.nullcontext():
        await host.start([])
    await host.close()
    # The collector may meanwhile have asyncio log what an earlier test left.
    logged = [record.getMessage() for record in caplog.records if record.name != "asyncio"]
    assert logged == ["100% of the pool is down", f"The app's lifespan failed at {phase}."]


def handshake(target=b"/", more=b"", version=b"13"):
    return (
        b"GET %s HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: WebSocket\r\n"
        b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: %s\r\n%s\r\n"
    ) % (target, version, more)


ACCEPT = {"type": "websocket.accept", "subprotocol": "b", "headers": [(b"X-A", b"1")]}
DENY = {"type": "websocket.http.response.start", "status": 418, "headers": [(b"x-a", b"1")]}
DENIAL = {"type": "websocket.http.response.body", "body": b"no"}
ANSWERS = {
    "accept": [ACCEPT, {"type": "websocket.send", "text": "é"}],
    "refuse": [{"type": "websocket.close"}],
    "deny": [DENY, DENIAL | {"more_body": True}, DENIAL],
    "half-denied": [DENY],
    "silent": [],
    "send-first": [{"type": "websocket.send", "text": "early"}],
    "accept-twice": [ACCEPT, ACCEPT],
}


async def answering(scope, receive, send):
    assert (await receive())["type"] == "websocket.connect"
    for message in ANSWERS[scope["path"][1:]]:
        await send(message)


def test_a_handshake_is_accepted_refused_or_denied():
    async def scenario(server):
        requests = {name: handshake(b"/" + name.encode()) for name in ANSWERS}
        requests["old"] = handshake(version=b"8")
        requests["long"] = handshake(more=b"a: %s\r\n" % (b"a" * 10_000))
        async with server(answering) as port:
            replies = {name: await raw(port, request) for name, request in requests.items()}
        return {name: sorted(reply.split(b"\r\n")) for name, reply in replies.items()}

    replies = on_both(scenario)
    assert {b"Sec-WebSocket-Protocol: b", b"x-a: 1", b"\x81\x02\xc3\xa9"} < {*replies["accept"]}
    assert b"nono" in replies["deny"]
    assert b"HTTP/1.1 403 Forbidden" in replies["refuse"]


@pytest.mark.parametrize("message", [ACCEPT, DENY])
async def test_a_handshakes_answer_takes_no_injected_header(message):
    async def app(scope, receive, send):
        await send(message | {"headers": [(b"a: 1\r\nb", b"2")]})

    async with par(app) as port:
        with pytest.raises(InvalidStatus, match="500"):
            await connect(f"ws://127.0.0.1:{port}", proxy=None)


def echoing(seen):
    async def app(scope, receive, send):
        assert (await receive())["type"] == "websocket.connect"
        await send({"type": "websocket.accept"})
        while (message := await receive())["type"] == "websocket.receive":
            if message.get("text") == "close":
                await send({"type": "websocket.close", "code": 4001, "reason": "asked"})
            else:
                await send(message | {"type": "websocket.send"})
        try:
            await send({"type": "websocket.send", "text": "late"})
        except (OSError, RuntimeError):
            seen.put_nowait((message["code"], message.get("reason")))

    return app


async def cut(client):
    client.transport.abort()


ENDINGS = {
    "by the client": (lambda client: client.close(4000, "bye"), 4000, 4000),
    "by the app": (lambda client: client.send("close"), 4001, 4001),
    "too large": (lambda client: client.send(bytes(MAX_MESSAGE + 1)), 1009, 1009),
    "not UTF-8": (lambda client: client.send(b"\xff", text=True), 1007, 1007),
    "cut": (cut, 1005, 1006),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_messages_compression_pings_and_close_codes(ending):
    end, app_code, client_code = ENDINGS[ending]

    async def scenario(server):
        seen = asyncio.Queue()
        async with server(echoing(seen)) as port:
            async with connect(f"ws://127.0.0.1:{port}", proxy=None) as client:
                assert "permessage-deflate" in client.response.headers["Sec-WebSocket-Extensions"]
                for sent, echoed in [("é", "é"), (b"", b""), (["a", "b", "c"], "abc")]:
                    await client.send(sent)
                    assert await client.recv() == echoed
                await (await client.ping())
                await end(client)
                with pytest.raises(ConnectionClosed):
                    await client.recv()
            return await seen.get(), client.close_code

    (code, _), close_code = on_both(scenario)
    assert (code, close_code) == (app_code, client_code)


async def test_a_quiet_websocket_is_pinged_and_told_of_a_shutdown(monkeypatch):
    monkeypatch.setattr(websocket_connection, "PING_INTERVAL", 0.01)
    ping, seen = Frame(Opcode.PING, b"").serialize(mask=False), asyncio.Queue()
    async with asyncio.timeout(30):
        async with par(echoing(seen)) as port:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(handshake())
            await reader.readuntil(ping + ping)  # The second comes though the first got no pong.
        with contextlib.closing(writer):
            assert (await reader.read()).endswith(b"\x88\x02" + (1012).to_bytes(2))
        assert await seen.get() == (1012, None)


def test_tls_shows_in_the_scheme(tmp_path):
    pem = tmp_path / "both.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run([*command, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    tls, trust = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cafile=pem)
    tls.load_cert_chain(pem)

    async def app(scope, receive, send):
        if scope["type"] == "websocket":
            await send({"type": "websocket.accept"})
            await send({"type": "websocket.send", "text": scope["scheme"]})
            await send({"type": "websocket.close"})
        else:
            await send(start())
            await send(body(scope["scheme"].encode()))

    async def scenario():
        options = {"ssl": trust, "server_hostname": "localhost"}
        async with par(app, tls) as port, asyncio.timeout(30):
            async with connect(f"wss://127.0.0.1:{port}", proxy=None, **options) as client:
                assert [message async for message in client] == ["wss"]
            reader, writer = await asyncio.open_connection("127.0.0.1", port, **options)
            with contextlib.closing(writer):
                writer.write(b"GET / HTTP/1.0\r\n\r\n")
                assert (await reader.read()).endswith(b"\r\n\r\nhttps")

    uvloop.run(scenario())
