"""A bridge inside the tests' network namespace, on which each pod has an address."""

import contextlib
import os
import socket
import subprocess
import threading

HOST = "10.244.0.1"


def make_bridge():
    script = f"link add pods type bridge\naddr add {HOST}/24 dev pods\nlink set pods up\n"
    subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)


def at_address(address, link, command):
    """`command`, in a new network namespace that is plugged into the bridge."""
    script = f"""set -e
        ip link add eth0 type veth peer name {link} netns {os.getpid()}
        nsenter --target {os.getpid()} --net ip link set {link} master pods up
        ip addr add {address}/24 dev eth0
        ip link set eth0 up
        ip link set lo up
        exec "$@"
    """
    return ["unshare", "--net", "sh", "-c", script, "pod", *command]


def expose(port):
    """Lets pods reach, at HOST, a server that listens on loopback."""
    listener = socket.create_server((HOST, port))

    def accept():
        while True:
            pod, _ = listener.accept()
            _in_background(_connect, pod, port)

    _in_background(accept)


def _connect(pod, port):
    with contextlib.suppress(OSError), pod, socket.create_connection(("127.0.0.1", port)) as server:
        _in_background(_copy, pod, server)
        _copy(server, pod)


def _copy(source, destination):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            destination.sendall(data)
        destination.shutdown(socket.SHUT_WR)


def _in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()
