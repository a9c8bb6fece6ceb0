"""What becomes of the ports that a process binds when the broker decides."""

import asyncio
import errno
import os
import select
import socket
from concurrent.futures import thread  # noqa: F401  (imported before changing user)

from par_worker.sandbox.signatures import require_signatures
from tests.worker.sandbox.network.world import PRIVATE, PUBLIC, fails, reach, under


def _exchange(server, host, port):
    with socket.create_connection((host, port), timeout=30) as client:
        accepted, peer = server.accept()
        assert peer[0].endswith("127.0.0.1")
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.sendall(b"+")
        assert accepted.recv(1) == b"+"
        accepted.close()


@under("listed", "offline", "open", "denying")
def reach_its_own_private_port_however_it_is_bound(scene):
    for bound in ("0.0.0.0", "127.0.0.1", "::", "::1"):
        family = socket.AF_INET6 if ":" in bound else socket.AF_INET
        with socket.create_server((bound, PRIVATE), family=family) as server:
            for host in ("127.0.0.1", "::1", "0.0.0.0", "localhost"):
                _exchange(server, host, PRIVATE)
            _exchange(server, *server.getsockname()[:2])
            with fails(errno.EADDRINUSE):
                socket.create_server((bound, PRIVATE), family=family)
        for timeout in (None, 30):
            with fails(errno.ECONNREFUSED):
                reach("127.0.0.1", PRIVATE, timeout=timeout)


@under("offline", "open")
def bind_its_private_port_in_both_families(scene):
    async def serve():
        async with await asyncio.start_server(lambda _, writer: writer.write(b"+"), port=PRIVATE):
            for host in ("127.0.0.1", "::1"):
                reader, _ = await asyncio.open_connection(host, PRIVATE)
                assert await reader.read(1) == b"+"

    asyncio.run(serve())


@under("listed", "offline")
def have_any_other_port_to_itself(scene):
    for port in (80, 9999, 0):  # Servers outside have the first two.
        server = socket.create_server(("0.0.0.0", port))
        assert server.getsockname()[0] == "127.0.0.1"
        _exchange(server, "127.0.0.1", port or server.getsockname()[1])
    for _ in range(70):  # More than the broker keeps. It lets go of those that are not in use.
        socket.create_server(("127.0.0.1", 0)).close()
    _exchange(server, *server.getsockname())


@under("listed")
def listen_on_64_ports_and_no_more(scene):
    held = [socket.create_server(("127.0.0.1", port)) for port in range(PRIVATE, PRIVATE + 64)]
    with fails(errno.EADDRINUSE):
        held.append(socket.create_server(("127.0.0.1", 0)))


@under("listed", "offline")
def listen_on_no_outside_address(scene):
    with fails():
        socket.create_server(("203.0.113.1", 7777))
    if not scene.container:
        with fails():
            socket.socket().listen()


@under("listed", "offline", "open", "denying")
def bind_a_public_port_as_it_is(scene):
    server = socket.create_server(("127.0.0.1", PUBLIC))
    assert server.getsockname() == ("127.0.0.1", PUBLIC)
    _exchange(server, "127.0.0.1", PUBLIC)


@under("open", "denying")
def bind_any_other_port_as_it_is(scene):
    assert socket.create_server(("0.0.0.0", 7777)).getsockname() == ("0.0.0.0", 7777)


@under("offline", "open")
def take_no_connection_from_outside_its_tree(scene):
    ours, theirs = socket.socketpair()
    if os.fork() == 0:  # Not confined, as another agent's or another user's process might be.
        port, attempts = int(theirs.recv(10)), []
        for source, key in (("127.0.0.1", None), ("127.0.0.2", None), ("127.0.0.1", b"guess")):
            attempts.append(client := socket.socket())
            client.setblocking(False)
            client.bind((source, 0))
            if key:
                require_signatures(client, key)
            client.connect_ex(("127.0.0.1", port))
        theirs.send(b"tried")
        theirs.recv(1)
        theirs.send(b"%d got in" % len(select.select([], attempts, [], 0)[1]))
        os._exit(0)
    yield
    server = socket.create_server(("::", PRIVATE), family=socket.AF_INET6, dualstack_ipv6=True)
    ours.send(b"%d" % server.getsockname()[1])
    assert ours.recv(10) == b"tried"
    _exchange(server, "127.0.0.1", PRIVATE)
    ours.send(b"+")
    assert ours.recv(10) == b"0 got in"


@under("offline")
def repeat_a_call_as_a_signal_does_before_linux_5_19(scene):
    server, client = socket.socket(), socket.socket()
    for _ in range(2):
        server.bind(("0.0.0.0", PRIVATE))
    for _ in range(2):
        server.listen()
    for _ in range(2):
        client.connect(("127.0.0.1", PRIVATE))
    assert server.accept()[1] == client.getsockname()


@under("denying")
def reach_its_own_server_where_loopback_is_denied(scene):
    server = socket.create_server(("127.0.0.1", 0))
    _exchange(server, *server.getsockname())
