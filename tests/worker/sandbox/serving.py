"""Real servers and clients inside the sandbox."""

import asyncio
import datetime
import encodings.idna  # noqa: F401
import multiprocessing.connection
import multiprocessing.popen_fork
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor  # noqa: F401
from pathlib import Path

import grpc
import uvicorn
import uvloop
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

_FORK = multiprocessing.get_context("fork")


async def _hello(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"hello"})


_UVICORN = uvicorn.Config(_hello, lifespan="off", ws="none", log_config=None)
_UVICORN.load()


async def _echo(request, context):
    return request


async def _grpc_server(address):
    handlers = {"Echo": grpc.unary_unary_rpc_method_handler(_echo)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("t", handlers)])
    port = server.add_insecure_port(address)
    await server.start()
    return server, port


async def _call(target):
    async with grpc.aio.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        return await channel.unary_unary("/t/Echo")(b"hello", timeout=30)


def _outside(function):
    """Start an unconfined process, and return the pipe to it."""
    ours, theirs = _FORK.Pipe()
    _FORK.Process(target=function, args=(theirs,)).start()
    theirs.close()
    return ours


def serve_grpc_on_a_port(scene):
    caller = _outside(lambda pipe: pipe.send(asyncio.run(_call(f"127.0.0.1:{pipe.recv()}"))))
    yield

    async def serve():
        _server, port = await _grpc_server("127.0.0.1:0")
        scene.deny_sockets()
        caller.send(port)
        assert await asyncio.to_thread(caller.recv) == b"hello"

    uvloop.run(serve())


def call_a_peer_over_grpc(scene):
    async def peer(pipe):
        server, _ = await _grpc_server(f"unix:{scene.peers}/grpc")
        pipe.send("ready")
        await server.wait_for_termination()

    _outside(lambda pipe: asyncio.run(peer(pipe))).recv()
    yield
    scene.deny_sockets()
    assert uvloop.run(_call(f"unix:{scene.peers}/grpc")) == b"hello"


def serve_http_with_uvicorn(scene):
    def get(pipe):
        connection = socket.create_connection(pipe.recv())
        connection.sendall(b"GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        pipe.send(connection.makefile("rb").read())

    caller = _outside(get)
    yield
    listener = socket.create_server(("127.0.0.1", 0))
    scene.deny_sockets()

    async def serve():
        server = uvicorn.Server(_UVICORN)
        serving = asyncio.create_task(server.serve([listener]))
        caller.send(listener.getsockname())
        assert b"hello" in await asyncio.to_thread(caller.recv)
        server.should_exit = True
        await serving

    uvloop.run(serve())


def _certificate_for_localhost():
    key = ed25519.Ed25519PrivateKey.generate()
    name = x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    hosts = x509.SubjectAlternativeName([x509.DNSName("localhost")])
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret + builder.add_extension(hosts, False).sign(key, None).public_bytes(pem)


_CERTIFICATE = _certificate_for_localhost()


def resolve_a_name_and_verify_tls(scene):
    trusted = ssl.create_default_context().cert_store_stats()
    resolver = Path("/etc/resolv.conf").read_text()
    Path("cert.pem").write_bytes(_CERTIFICATE)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain("cert.pem")
    yield
    assert Path("/etc/resolv.conf").read_text() == resolver
    client = ssl.create_default_context()
    assert client.cert_store_stats() == trusted
    client.load_verify_locations("cert.pem")
    server = serving.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True)
    threading.Thread(target=lambda: server.accept()[0].recv(1), daemon=True).start()
    address = socket.gethostbyname("localhost"), server.getsockname()[1]
    connection = client.wrap_socket(socket.create_connection(address), server_hostname="localhost")
    assert connection.getpeercert()["subjectAltName"] == (("DNS", "localhost"),)
