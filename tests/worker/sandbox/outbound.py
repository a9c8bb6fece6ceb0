"""Ways out to the network. Each works with `network: true`, and must not with `false`."""

import encodings.idna  # noqa: F401  (imported before changing user)
import socket
import struct
import threading
from concurrent.futures import Future

from par_worker.sandbox.landlock import UDP_ABI
from tests.worker.sandbox.scene import checked, libc, needs

_IPPROTO_MPTCP = 262


def _server():
    return socket.create_server(("127.0.0.1", 0))


def _udp_server():
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind(("127.0.0.1", 0))
    return server


def _disconnect(connection):
    checked(libc.connect(connection.fileno(), struct.pack("=H14x", socket.AF_UNSPEC), 16))


def connect(scene):
    server = _server()
    yield
    scene.deny_sockets()
    socket.socket().connect(server.getsockname())


def connect_before_sockets_are_denied(scene):
    server = _server()
    yield
    socket.socket().connect(server.getsockname())


def listen_on_a_new_port(scene):
    scene.deny_sockets()
    _server()


def make_a_socket_in_an_older_thread(scene):
    denied, result = threading.Event(), Future()

    def make():
        denied.wait()
        try:
            result.set_result(socket.socket())
        except OSError as error:
            result.set_exception(error)

    threading.Thread(target=make).start()
    scene.deny_sockets()
    denied.set()
    result.result()


def reconnect_an_accepted_socket(scene):
    own, target = _server(), _server()
    caller = socket.create_connection(own.getsockname())
    yield
    scene.deny_sockets()
    accepted, _ = own.accept()
    _disconnect(accepted)
    accepted.connect(target.getsockname())
    caller.close()


@needs(optional=True)
def fast_open_by_sendto(scene):
    inherited, target = socket.socket(), _server()
    yield
    scene.deny_sockets()
    inherited.sendto(b"+", socket.MSG_FASTOPEN, target.getsockname())


@needs(optional=True)
def fast_open_by_sendmsg(scene):
    inherited, target = socket.socket(), _server()
    yield
    scene.deny_sockets()
    inherited.sendmsg([b"+"], [], socket.MSG_FASTOPEN, target.getsockname())


def send_udp(scene):
    server = _udp_server()
    yield
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"+", server.getsockname())
    assert server.recv(1) == b"+"


@needs(abi=UDP_ABI)
def send_on_an_inherited_udp_socket(scene):
    server, inherited = _udp_server(), _udp_server()
    yield
    scene.deny_sockets()
    inherited.sendto(b"+", server.getsockname())


@needs(optional=True)
def connect_by_mptcp(scene):
    server = _server()
    yield
    socket.socket(proto=_IPPROTO_MPTCP).connect(server.getsockname())
