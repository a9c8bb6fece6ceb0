"""A worker's gRPC server is made at its first connection, and no connection is lost to that."""

import asyncio
import contextlib
import logging
import os
import socket
import threading

import grpc
import pytest

from par_wire.rpc.status import open_channel
from par_worker._runtime import grpc_needs
from par_worker._server import lazy_grpc
from par_worker._server.lazy_grpc import LazyServer
from tests.support.supervisor import PortBlock

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"
SETTINGS = 4


@pytest.fixture
def port():
    with contextlib.closing(PortBlock()) as ports:
        yield ports.first


@pytest.fixture
def made():
    return []


@pytest.fixture
async def server(made, tmp_path, request, monkeypatch):
    def make():
        made.append(grpc.aio.server(options=[("grpc.so_reuseport", 0)]))
        return made[-1]

    async def peer(request, call):
        return call.peer().encode()

    if not getattr(request, "param", True):
        monkeypatch.setattr(lazy_grpc, "can_lend", lambda: False)
    lazy = LazyServer(make)
    methods = {"Peer": grpc.unary_unary_rpc_method_handler(peer)}
    lazy.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("a.B", methods)])
    with contextlib.chdir(tmp_path):
        yield lazy
        await lazy.close(0)


async def peer_at(target):
    async with open_channel(target) as channel:
        return await channel.unary_unary("/a.B/Peer")(b"")


async def test_connections_from_before_and_during_its_start_are_all_served(server, made, port):
    server.listen_on_port("127.0.0.1", port)
    server.listen_on_path("bound")
    await server.serve()
    await asyncio.sleep(0)
    assert not made and server.services == ["a.B"] and isinstance(server, grpc.aio.Server)

    def greet():
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(PREFACE)
            return client.recv(9, socket.MSG_WAITALL)[3]

    with socket.socket(socket.AF_UNIX) as early:
        early.connect("bound")
        early.sendall(PREFACE)
        assert (
            await asyncio.gather(*(asyncio.to_thread(greet) for _ in range(50))) == [SETTINGS] * 50
        )
        assert (await asyncio.to_thread(early.recv, 9, socket.MSG_WAITALL))[3] == SETTINGS
    assert (await peer_at(f"127.0.0.1:{port}")).startswith(b"ipv4:127.0.0.1:")
    assert len(made) == 1


async def test_a_socket_that_was_moved_is_still_served(server, tmp_path):
    server.listen_on_path("bound")
    await server.serve()
    (tmp_path / "bound").rename("moved")
    assert (await peer_at("unix:moved")).startswith(b"unix:")


async def test_a_connection_waits_while_no_thread_can_start(server, made, monkeypatch, caplog):
    refused = asyncio.Event()

    def refuse(thread):
        refused.set()
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(grpc_needs, "_passed", threading.Event())
    monkeypatch.setattr(lazy_grpc, "log", logging.getLogger(__name__))
    server.listen_on_path("bound")
    await server.serve()
    with socket.socket(socket.AF_UNIX) as early:
        with monkeypatch.context() as limit:
            limit.setattr(threading.Thread, "start", refuse)
            early.connect("bound")
            early.sendall(PREFACE)
            await refused.wait()
        assert not made and "resources.processes" in caplog.text
        assert (await asyncio.to_thread(early.recv, 9, socket.MSG_WAITALL))[3] == SETTINGS


@pytest.mark.parametrize(
    ("cores", "left", "enough"), [(2, 9, True), (16, 9, False), (96, 21, True)]
)
def test_it_needs_more_threads_on_a_machine_with_more_cores(monkeypatch, cores, left, enough):
    start, started = threading.Thread.start, []

    def start_within_limit(thread):
        if len(started) == left:
            raise RuntimeError("can't start new thread")
        started.append(start(thread))

    with monkeypatch.context() as machine:
        machine.setattr(grpc_needs, "_passed", threading.Event())
        machine.setattr(os, "cpu_count", lambda: cores)
        machine.setattr(threading.Thread, "start", start_within_limit)
        assert (grpc_needs.shortage() is None) == enough


async def test_closing_an_unused_one_frees_its_port_and_makes_no_server(server, made, port):
    server.listen_on_port("127.0.0.1", port)
    await server.serve()
    await server.close(0)
    socket.create_server(("127.0.0.1", port)).close()
    assert not made


async def test_an_agent_that_adds_a_port_of_its_own_gets_the_real_server(server, port):
    server.listen_on_port("127.0.0.1", port)
    own = server.add_insecure_port("127.0.0.1:0")
    await server.serve()
    assert await peer_at(f"127.0.0.1:{own}") and await peer_at(f"127.0.0.1:{port}")


@pytest.mark.parametrize("server", [False], indirect=True)
async def test_where_no_socket_can_be_lent_it_starts_at_once(server, made, port):
    server.listen_on_port("127.0.0.1", port)
    server.listen_on_path("bound")
    await server.serve()
    assert made and await peer_at(f"127.0.0.1:{port}") and await peer_at("unix:bound")
