"""Run network trials in a namespace of their own, with made-up names, addresses and servers.

Each trial is a newly confined process. It asserts what it expects, and reads what the servers
and the broker saw with `scene.seen()`.
"""

import contextlib
import dataclasses
import encodings.idna  # noqa: F401  (imported before changing user)
import errno
import functools
import importlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from ipaddress import ip_address, ip_network
from pathlib import Path

from par_worker import sandbox
from par_worker.sandbox import seccomp
from par_worker.sandbox.broker import Allowed, Broker, Network, Rules, dns
from tests.worker.sandbox.scene import become, make_scene, run_trial, trials_of

NAME_SERVER = "10.9.0.53"
NAMES = {
    "api.test": ["203.0.113.1"],
    "both.test": ["203.0.113.2", "2001:db8::2"],
    "en.wiki.test": ["203.0.113.3"],
    "wiki.test": ["203.0.113.4"],
    "other.test": ["203.0.113.5"],
    "denied.test": ["203.0.113.66"],
    "db.test": ["10.9.0.5"],
    "cache.test": ["10.9.1.7"],
    "loop.wiki.test": ["127.0.0.1"],
    "link.wiki.test": ["169.254.7.7"],
}
IN_HOSTS_FILE = "203.0.113.9"
SERVER_PORTS = (80, 443, 5432, 6379, 9999)
SERVICE, STUCK, PRIVATE, PUBLIC = 7001, 7002, 8080, 8001
DENIED = [ip_network("203.0.113.64/26")]
_WEB = (80, 443)
LIST = [
    *(Allowed(f"{name}.test", _WEB) for name in ("api", "both", "*.wiki", "filed", "denied")),
    Allowed("db.test", [5432]),
    Allowed("cache.test", [6379]),
    Allowed(ip_network("10.9.1.0/24"), [6379]),
    Allowed(ip_network("203.0.113.1"), [STUCK]),
]
ANY_ADDRESS = [Allowed(ip_network(block), [9999]) for block in ("0.0.0.0/0", "::/0")]
RULES = {
    "listed": Rules(allowed=LIST, denied=DENIED),
    "trusted": Rules(allowed=LIST, trusted=True, denied=DENIED),
    "wide": Rules(allowed=ANY_ADDRESS),
    "trusted wide": Rules(allowed=ANY_ADDRESS, trusted=True),
    "offline": Rules(),
    "open": Rules(everything=True),
    "denying one": Rules(everything=True, denied=DENIED),
    "denying": Rules(everything=True, denied=[*DENIED, ip_network("127.0.0.0/8")]),
}


def under(*rules):
    """The keys of RULES under which a trial runs, once for each."""

    def note(trial):
        trial.rules = rules
        return trial

    return note


def reach(host, port, **options):
    with socket.create_connection((host, port), **options) as connection:
        return connection.recv(100).decode()


@contextlib.contextmanager
def fails(*codes):
    try:
        yield
    except OSError as error:
        assert error.errno in (codes or [errno.EACCES]), error
    else:
        raise AssertionError("It was not refused.")


def in_own_network(*command):
    """The command, in a new network namespace with the addresses and the resolver files above."""
    addresses = {NAME_SERVER, IN_HOSTS_FILE, *(one for many in NAMES.values() for one in many)}
    added = "".join(f"addr add {one} dev lo\n" for one in addresses - {"127.0.0.1"})
    script = f"""
        set -e; PATH=$PATH:/usr/sbin:/sbin
        printf 'link set lo up\n{added}' | ip -batch -
        cover() {{ file=$(mktemp); printf "$2" > $file; chmod 644 $file; mount --bind $file $1; }}
        cover /etc/resolv.conf 'nameserver {NAME_SERVER}\nsearch corp.test\n'; first=$file
        cover /etc/hosts '127.0.0.1 localhost\n::1 localhost\n{IN_HOSTS_FILE} filed.test\n'
        trap 'rm $first $file' EXIT
        "$@"
    """
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", "--net", "--mount", *as_root, "sh", "-c", script, "sh", *command]


@functools.cache
def outcomes(module, user, disabled="", container=False, programs=""):
    """By trial and rules: "ok", an errno or a traceback."""
    arguments = json.dumps([module.__name__, user, container, str(programs)])
    finished = subprocess.run(
        in_own_network(sys.executable, "-m", __name__, arguments),
        env=os.environ | {"PAR_DISABLE_KERNEL_FEATURES": disabled},
        capture_output=True,
        text=True,
        timeout=300,
        cwd=Path(__file__).parents[4],
    )
    assert finished.returncode == 0 and not finished.stderr, finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])


def start_servers(note):
    """Each TCP server sends the address at which it was reached. Returns what must stay open."""

    def serve_tcp(listener):
        while True:
            with listener.accept()[0] as client, contextlib.suppress(OSError):
                host, port = client.getsockname()[:2]
                client.sendall(f"{host.removeprefix('::ffff:')} {port}".encode())

    def serve_udp(server):
        while True:
            message, client = server.recvfrom(512)
            if not (question := dns.parse_question(message)):
                note(f"datagram {message.decode()}")
                continue
            note(f"question {question.name}")
            version = {dns.A: 4, dns.AAAA: 6}.get(question.kind)
            found = [ip_address(each) for each in NAMES.get(question.name, ())]
            answers = [each for each in found if each.version == version]
            server.sendto(question.reply(answers, 0 if found else dns.NO_SUCH_NAME), client)

    everywhere = {"family": socket.AF_INET6, "dualstack_ipv6": True}
    for port in (*SERVER_PORTS, SERVICE):
        listener = socket.create_server(("::", port), **everywhere)
        threading.Thread(target=serve_tcp, args=[listener], daemon=True).start()
    for address in ((NAME_SERVER, 53), (NAMES["api.test"][0], 443)):
        (server := socket.socket(type=socket.SOCK_DGRAM)).bind(address)
        threading.Thread(target=serve_udp, args=[server], daemon=True).start()
    # Its queue is full, so the next attempt to connect waits.
    stuck = socket.create_server(("", STUCK), backlog=0)
    return stuck, socket.create_connection(("127.0.0.1", STUCK))


def refuse_pidfd_getfd():
    """What the default seccomp profiles of Docker and containerd do to the broker."""
    seccomp.forbid_new_privileges()
    rule = seccomp.Rule("pidfd_getfd", seccomp.fail(errno.EPERM))
    seccomp.load(seccomp.compile_filter([rule]))


def main(module, user, container, programs):
    trials = trials_of(importlib.import_module(module))
    sandbox.prepare()

    def note(line):
        with open(seen, "a") as file:
            print(line, file=file)

    def report(refusal):
        note(" ".join(str(part) for part in refusal if part))

    _keep_open = start_servers(note)
    become(user)
    if container:
        refuse_pidfd_getfd()
    results = {}
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as top,
        contextlib.closing(Broker(f"{top}/broker")) as broker,
    ):
        for name, rules in [(key, each) for key in trials for each in trials[key].rules]:
            scene = make_scene(Path(top, str(len(results))), "confined", broker, 0, 0)
            read = [*scene.policy.read, programs]
            scene.policy = dataclasses.replace(
                scene.policy, read=read, network=rules == "open", routed=True
            )
            (seen := scene.package / "seen").touch()
            scene.seen = lambda seen=seen: seen.read_text().splitlines()
            scene.container, scene.programs = container, programs
            ports = {"private": [PRIVATE], "public": [PUBLIC], "services": [SERVICE]}
            with broker.serving(scene.mark, Network(RULES[rules], report, **ports)):
                results[f"{name} ({rules})"] = run_trial(trials[name], scene)
    print(json.dumps(results))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
