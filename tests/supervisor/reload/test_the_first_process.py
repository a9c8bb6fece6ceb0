"""The first process: as PID 1, with systemd's socket, with TLS, and when it is killed."""

import contextlib
import os
import random
import signal
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import psutil
import pytest

from par_wire.protos.agent_pb2_grpc import AgentStub
from tests.supervisor.reload.scene import (
    Supervisor,
    arrived,
    deploy,
    finder_of_processes,
    open_gate,
    reload,
    supervisors,
)
from tests.support import runs
from tests.support.supervisor import BIN, invocation, wait_until

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]
SUPERVISOR = str(BIN / "par-supervisor")
# Does what systemd does for a socket unit. PAR's own --port is then a decoy.
ACTIVATE = """
import os, socket, sys
at = sys.argv.index("--port") + 1
listener = socket.create_server(("127.0.0.1", int(sys.argv[at])))
sys.argv[at] = "1"
os.dup2(listener.fileno(), 3)
os.set_inheritable(3, True)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS="1")
os.execv(sys.argv[1], sys.argv[1:])
"""


def certify(folder):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost"
    make += " -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    return (folder / "cert.pem").read_text()


def test_pid_1_on_systemds_socket_takes_a_new_certificate_and_stops_in_order(tmp_path):
    unshare = ["unshare", "--pid", "--kill-child", "--mount-proc"]
    unshare += [] if os.geteuid() == 0 else ["--map-root-user"]
    command = [*unshare, sys.executable, "-c", ACTIVATE, SUPERVISOR]
    first = certify(tmp_path)
    with (
        Supervisor(
            tmp_path, "--tls-cert", "cert.pem", "--tls-key", "key.pem", command=command
        ) as sup,
        ThreadPoolExecutor() as pool,
    ):
        (init,) = psutil.Process(sup.process.pid).children()
        try:
            deploy(sup, "a")
            (tmp_path / "key.pem").write_text("not a key")
            refused = sup.cli("reload")
            assert refused.returncode == 1 and "matching, unencrypted PEM pair" in refused.stderr
            assert ssl.get_server_certificate(("127.0.0.1", sup.port)) == first

            second = certify(tmp_path)
            done = sup.cli("reload")
            assert done.stdout.startswith("Reloaded."), done.stderr
            assert ssl.get_server_certificate(("127.0.0.1", sup.port)) == second
            options = [
                ("grpc.ssl_target_name_override", "localhost"),
                ("grpc.enable_http_proxy", 0),
            ]
            with grpc.secure_channel(
                sup.grpc_target, grpc.ssl_channel_credentials(second.encode()), options
            ) as channel:
                assert AgentStub(channel).Invoke(invocation("a", "pid")).output_json.isdigit()

            held = pool.submit(sup.result, "a", "hold", {"gate": "last"})
            arrived(sup, "a", "last")
            reload(sup)
            init.terminate()
            wait_until(lambda: "Stopping after 1 calls" in sup.output(), 60, sup.output)
            open_gate(sup, "a", "last")
            assert held.result() == "last"
            assert sup.process.wait(60) == 0, sup.output()
        finally:
            sup.process.kill()
        assert not (sup.data_dir / "endpoint.json").exists()


def test_sigkill_at_any_moment_of_a_reload_leaves_what_the_next_start_serves(tmp_path):
    chance = random.Random(22)
    with Supervisor(tmp_path) as sup:
        deploy(sup, "a")
        processes = finder_of_processes(sup)
        run = runs.start(sup, "a", "durable", {"gate": "run"})
        arrived(sup, "a", "run")

        def newcomer_at(moment):
            """Begins a reload, and returns once its process has got that far."""
            before = set(supervisors(sup))
            sup.process.send_signal(signal.SIGUSR2)
            (pid,) = wait_until(lambda: set(supervisors(sup)) - before, 60, sup.output)
            # It opens the database once it has the state, and binds just before the commit.
            signs = {
                "importing": lambda: True,
                "loading": lambda: any(
                    it.path.endswith("par.db") for it in psutil.Process(pid).open_files()
                ),
                "committing": (sup.data_dir / f"run/par-{pid}.http").exists,
            }
            give_up_at = time.monotonic() + 120
            while not signs[moment]():
                assert time.monotonic() < give_up_at, sup.output()
                time.sleep(0.002 if moment == "committing" else 0.02)
            time.sleep(chance.uniform(0, 0.3 if moment == "importing" else 0.02))
            return pid

        def serves_or_has_ended(failures):
            return (
                sup.process.poll() is not None or sup.output().count("was not reloaded") > failures
            )

        def start_again():
            sup.process.wait(60)
            wait_until(lambda: not processes(), message=processes)
            sup.start()

        for victim, moment in [
            ("new", "importing"),
            ("new", "loading"),
            ("first", "loading"),
            ("new", "committing"),
            ("old", "loading"),
            ("first", "committing"),
        ]:
            old = reload(sup)["pid"] if victim == "old" else None
            failures = sup.output().count("was not reloaded")
            new = newcomer_at(moment)
            doomed = {"new": new, "old": old, "first": sup.process.pid}[victim]
            with contextlib.suppress(ProcessLookupError):
                os.kill(doomed, signal.SIGKILL)
            wait_until(lambda it=doomed: sup.process.poll() or not psutil.pid_exists(it))
            if victim == "old":  # On a quick machine, it may have handed over by then.
                wait_until(
                    lambda it=new: (
                        sup.process.poll() is not None or f"as pid {it}." in sup.output()
                    ),
                    60,
                    sup.output,
                )
            else:
                wait_until(lambda seen=failures: serves_or_has_ended(seen), 60, sup.output)
            if sup.process.poll() is not None:
                assert sup.process.returncode != 0
                start_again()
            assert sup.result("a", "pid") > 0
        open_gate(sup, "a", "run")
        assert runs.ended(sup, run)["output"] == "run"
        assert sup.stop() == 0
        assert not processes()


def test_a_reload_waits_for_an_upload_and_old_streams_have_a_limit(tmp_path):
    with Supervisor(tmp_path, "--wait-timeout", "1s", "--upgrade-timeout", "1s") as sup:
        deploy(sup, "a")
        with socket.create_connection(("127.0.0.1", sup.port)) as upload:
            head = b"POST /agents/a/exports/pid HTTP/1.1\r\ncontent-length: 2\r\n"
            upload.sendall(head + b"expect: 100-continue\r\n\r\n")
            assert upload.recv(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
            message = sup.http.post("/v1/reload").json()["error"]["message"]
            assert "waited 1 s for" in message and "serves on as it was" in message
            upload.sendall(b"{}")
            assert upload.recv(12) == b"HTTP/1.1 200"
        with sup.http.stream("GET", "/v1/agents/a/logs?follow=true") as log:
            wait_until(lambda: sup.http.post("/v1/reload").is_success, 300, sup.output)
            with contextlib.suppress(httpx.RemoteProtocolError):
                log.read()  # It would never end by itself.
        assert sup.result("a", "pid") > 0
