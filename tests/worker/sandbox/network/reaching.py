"""Where a process can connect when the broker decides, and which names it can look up."""

import asyncio
import ctypes
import errno
import itertools
import mmap
import os
import select
import socket
import struct
import threading
import time
from concurrent.futures import thread  # noqa: F401  (imported before changing user)

from par_worker import sandbox
from tests.worker.sandbox.network.world import (
    IN_HOSTS_FILE,
    NAME_SERVER,
    SERVICE,
    STUCK,
    fails,
    reach,
    under,
)
from tests.worker.sandbox.scene import libc

_QUESTION = b"\0\1\1\0\0\1\0\0\0\0\0\0\6secret\5other\4test\0\0\1\0\1"


@under("listed", "trusted", "open", "denying")
def reach_a_listed_name_on_the_webs_ports(scene):
    assert reach("api.test", 80) == "203.0.113.1 80"
    assert reach("API.test.", 443, timeout=30) == "203.0.113.1 443"
    assert reach("api.test", 80, source_address=("0.0.0.0", 0)) == "203.0.113.1 80"
    assert reach("en.wiki.test", 443) == "203.0.113.3 443"
    assert reach("filed.test", 443) == f"{IN_HOSTS_FILE} 443"
    assert all(line.startswith("question") for line in scene.seen()), scene.seen()


@under("listed")
def reach_each_address_of_a_name(scene):
    found = {each[4][0] for each in socket.getaddrinfo("both.test", 443)}
    assert {reach(address, 443) for address in found} == {"203.0.113.2 443", "2001:db8::2 443"}
    assert reach("::ffff:203.0.113.2", 443) == "203.0.113.2 443"


@under("listed")
def reach_one_with_asyncio(scene):
    async def read():
        reader, _ = await asyncio.open_connection("api.test", 443)
        return await reader.read()

    assert asyncio.run(read()) == b"203.0.113.1 443"


@under("listed")
def keep_a_sockets_flags_and_options(scene):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    client.connect(("api.test", 80))
    assert client.getpeername() == ("203.0.113.1", 80)
    assert os.get_blocking(client.fileno()) and not client.get_inheritable()
    assert client.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) == (not scene.container)
    client.connect(("203.0.113.1", 80))  # A repeat leaves the connection as it is.
    assert client.recv(100) == b"203.0.113.1 80"


@under("listed")
def reach_a_listed_block_on_its_port_alone(scene):
    assert reach("10.9.1.7", 6379) == reach("cache.test", 6379) == "10.9.1.7 6379"
    for host, port in (("10.9.1.7", 443), ("10.9.0.5", 6379), ("api.test", 5432)):
        with fails():
            reach(host, port)
    assert scene.seen()[-1] == "unlisted api.test 203.0.113.1 5432"


@under("listed", "trusted", "offline")
def ask_no_name_server_about_an_unlisted_name(scene):
    for name in ("other.test", "wiki.test", "notapi.test", "api.test.other.test"):
        with fails(socket.EAI_NONAME):
            socket.getaddrinfo(name, 443)
        assert f"unlisted {name}" in scene.seen()
    assert not any("question" in line or "corp.test" in line for line in scene.seen())


@under("listed", "trusted", "offline")
def reach_no_unlisted_address(scene):
    for host in ("203.0.113.5", "::ffff:203.0.113.5", "2001:db8::2", "127.0.0.1", "0.0.0.0", "::1"):
        with fails():
            reach(host, 443)
    with fails():
        reach(NAME_SERVER, 53)
    assert scene.seen()[0] == "unlisted 203.0.113.5 443"


@under("listed")
def reach_no_private_address_by_a_packages_name(scene):
    for host, port in (("db.test", 5432), ("loop.wiki.test", 80), ("link.wiki.test", 80)):
        with fails():
            reach(host, port)
        assert scene.seen()[-1].startswith(f"private {host} ")


@under("trusted")
def reach_a_private_address_by_the_operators_name(scene):
    assert reach("db.test", 5432) == "10.9.0.5 5432"
    assert reach("loop.wiki.test", 80) == "127.0.0.1 80"


@under("wide")
def reach_no_private_address_by_a_packages_wider_block(scene):
    assert reach("203.0.113.5", 9999) == "203.0.113.5 9999"
    for host in ("10.9.0.5", "127.0.0.1", "::1", "169.254.7.7"):
        with fails():
            reach(host, 9999)
        assert scene.seen()[-1].startswith("private ")


@under("trusted wide")
def reach_a_private_address_by_the_operators_wider_block(scene):
    assert reach("10.9.0.5", 9999) == "10.9.0.5 9999"


@under("denying one")
def reach_loopback_by_the_unspecified_address_whatever_its_source(scene):
    for zeros, source in (("0.0.0.0", "203.0.113.66"), ("::ffff:0.0.0.0", "::ffff:203.0.113.66")):
        with socket.socket(socket.AF_INET6 if ":" in zeros else socket.AF_INET) as client:
            client.bind((source, 0))
            client.connect((zeros, 9999))
            assert client.recv(100) == b"127.0.0.1 9999"


@under("listed", "trusted", "denying")
def reach_no_denied_address(scene):
    for host in ("denied.test", "203.0.113.66", "::ffff:203.0.113.66", "64:ff9b::203.0.113.66"):
        with fails():
            reach(host, 443)
        assert scene.seen()[-1].startswith("denied ")
    assert "denied denied.test 203.0.113.66 443" in scene.seen()


@under("denying")
def reach_all_but_what_is_denied(scene):
    assert reach("other.test", 9999) == "203.0.113.5 9999"
    assert reach("db.test", 5432) == "10.9.0.5 5432"
    with fails():
        reach("0.0.0.0", 9999)


@under("listed", "offline", "denying", "open")
def reach_a_service_of_pars(scene):
    assert reach("127.0.0.1", SERVICE) == f"127.0.0.1 {SERVICE}"


@under("offline")
def reach_the_services_port_on_no_other_host(scene):
    with fails():
        reach("203.0.113.1", SERVICE)


@under("listed", "offline", "denying")
def send_no_datagram(scene):
    udp, target = socket.socket(type=socket.SOCK_DGRAM), ("203.0.113.1", 443)
    with fails():
        udp.connect(target)
    with fails():
        udp.sendto(b"sendto", target)
    udp.sendmsg([b"sendmsg"], [], 0, target)
    udp.dup().sendto(b"from a descriptor that the filter lets by", target)
    udp.sendto(_QUESTION, (NAME_SERVER, 53))
    assert udp.recv(512)[:2] == _QUESTION[:2]  # So the broker has read all that came before.
    assert not any(line.startswith("datagram") for line in scene.seen())


@under("listed")
def get_a_reply_from_the_name_server_that_it_asked(scene):
    """By recvmsg, as musl does from version 1.2.4."""
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.sendto(_QUESTION, (NAME_SERVER, 53))
    sender = ctypes.create_string_buffer(16)
    header = ctypes.create_string_buffer(struct.pack("PI", ctypes.addressof(sender), 16), 56)
    assert libc.recvmsg(udp.fileno(), header, 0) == 0
    assert sender.raw[2:8] == (53).to_bytes(2) + socket.inet_aton(NAME_SERVER)


@under("listed", "denying")
def learn_of_a_name_nothing_but_its_addresses(scene):
    udp = socket.socket(type=socket.SOCK_DGRAM)
    srv_question = _QUESTION[:12] + b"\3api\4test\0\0\x21\0\1"
    udp.sendto(srv_question, (NAME_SERVER, 53))
    assert udp.recv(512)[6:] == srv_question[6:]  # No answers.
    assert scene.seen() == []


@under("listed")
def hold_256_udp_sockets_and_no_more(scene):
    held = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(256)]
    with fails(errno.ENOBUFS):
        held.append(socket.socket(type=socket.SOCK_DGRAM))


@under("open")
def send_a_datagram(scene):
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.connect(("203.0.113.1", 443))
    udp.send(b"sent")
    while "datagram sent" not in scene.seen():
        time.sleep(0.01)


@under("listed", "denying")
def use_no_other_protocol_or_route(scene):
    for kind, protocol in ((socket.SOCK_STREAM, 132), (socket.SOCK_DGRAM, 1), (socket.SOCK_RAW, 1)):
        with fails():  # SCTP, ping, raw
            socket.socket(type=kind, proto=protocol)
    with fails(errno.EPROTONOSUPPORT):
        socket.socket(proto=socket.IPPROTO_MPTCP)
    with fails():
        socket.socket().sendto(b"+", socket.MSG_FASTOPEN, ("203.0.113.66", 443))
    with fails():
        socket.socket().setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, b"\1\1\1\0")


@under("listed")
def gain_nothing_by_changing_the_address_meanwhile(scene):
    listed, unlisted = (
        struct.pack("=H", socket.AF_INET) + (6379).to_bytes(2) + socket.inet_aton(host) + bytes(8)
        for host in ("10.9.1.7", "10.9.0.5")
    )
    address, reached = mmap.mmap(-1, 16), []
    address[:] = listed
    pointer = ctypes.byref(ctypes.c_char.from_buffer(address))
    if os.fork() == 0:  # It shares that memory, and is killed when the trial ends.
        for each in itertools.cycle((unlisted, listed)):
            address[:] = each
            time.sleep(0)
    while len(reached) < 20 or len(set(reached)) < 2:
        with socket.socket() as client:
            refused = libc.connect(client.fileno(), pointer, 16)
            reached.append(None if refused else client.getpeername()[0])
    assert set(reached) == {None, "10.9.1.7"}


@under("listed")
def go_on_while_a_connect_waits(scene):
    waiting = [socket.socket() for _ in range(3)]
    for client in waiting:
        threading.Thread(target=client.connect, args=[("203.0.113.1", STUCK)], daemon=True).start()
    while _attempts_under_way() < len(waiting):
        time.sleep(0.01)
    os.chmod(".", 0o700)
    assert reach("api.test", 80) == "203.0.113.1 80"
    (client := socket.socket()).setblocking(False)
    assert client.connect_ex(("203.0.113.1", STUCK)) == errno.EINPROGRESS
    if not scene.container:  # A signal can make it repeat the call.
        assert client.connect_ex(("203.0.113.1", STUCK)) == errno.EINPROGRESS
    assert select.select([], [client], [], 0)[1] == []


def _attempts_under_way():
    with open("/proc/net/tcp") as table:
        return table.read().count(f":{STUCK:04X} 02 ")


@under("listed", "open")
def use_its_own_unix_sockets_and_no_others(scene):
    elsewhere = socket.create_server(str(scene.elsewhere / "socket"), family=socket.AF_UNIX)
    yield
    for name, kind in (("a", socket.SOCK_STREAM), ("b", socket.SOCK_SEQPACKET), ("\0c", 1)):
        (server := socket.socket(socket.AF_UNIX, kind)).bind(name)
        server.listen()
        (client := socket.socket(socket.AF_UNIX, kind)).connect(name)
        client.send(b"+")
        assert server.accept()[0].recv(1) == b"+"
    with fails():
        socket.socket(socket.AF_UNIX).connect(elsewhere.getsockname())
    with fails(errno.ENOENT):
        socket.socket(socket.AF_UNIX).connect("absent")


@under("listed", "open")
def lose_the_network_when_confined_again(scene):
    assert reach("api.test", 80) == "203.0.113.1 80"
    sandbox.confine(sandbox.Policy(read=sandbox.library_paths(), write=[], network=False))
    for host, port in (("203.0.113.1", 80), ("127.0.0.1", SERVICE)):
        with fails():
            reach(host, port)


@under("listed")
def keep_the_list_when_confined_again(scene):
    sandbox.confine(sandbox.Policy(read=sandbox.library_paths(), write=[]))
    assert reach("api.test", 80) == "203.0.113.1 80"
    with fails():
        reach("203.0.113.5", 80)
