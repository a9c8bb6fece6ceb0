"""The supervisor's own start and end."""

import os
import signal
import socket

import httpx
import pytest

from par_wire.spec import ports_free
from tests.supervisor.agents.scene import (
    BROKEN,
    GATED,
    Held,
    Probe,
    assert_no_fault,
    in_background,
    is_alive,
    template_of,
    wait_until_gone,
)
from tests.support.supervisor import Supervisor, read_events, wait_until

FLAGS = "--drain-timeout 500ms"


def refuses_connections(sup):
    try:
        httpx.get(f"{sup.url}/healthz", trust_env=False)
    except httpx.TransportError:
        return True
    return False


def ending(lines):
    *_, (event, data) = read_events(lines)
    return event, data["error"]["code"]


def test_a_stop_closes_an_endless_stream_at_the_drain_deadline(agent):
    [pid] = agent.deploy().pids
    with agent.ticking() as lines:
        assert agent.act("stop")["state"] == "stopped"
        assert not is_alive(pid)
        assert ending(lines) == ("error", "stopped")


@pytest.mark.heavy
def test_a_stop_ends_a_worker_that_neither_answers_nor_heeds_sigterm(agent):
    held = Held(agent.deploy())
    tree = agent.result("spawn")
    os.kill(held.pid, signal.SIGSTOP)
    assert agent.act("stop")["state"] == "stopped"
    assert not any(map(is_alive, [held.pid, *tree]))
    assert held.reply.result(60).json()["error"]["code"] == "stopped"


def test_a_stop_shortens_the_drain_of_an_upgrade(agent):
    [pid] = agent.deploy("1").pids
    with agent.ticking():
        agent.deploy("2").act("stop")
        assert not is_alive(pid)


def test_a_taken_port_is_skipped_even_if_its_holder_would_share_it(sup, agent):
    first = agent.deploy().status["workers"][0]["http_port"]
    agent.act("stop")
    with (
        socket.create_server(("127.0.0.1", first)),
        socket.create_server(("127.0.0.1", first + 10001), reuse_port=True),
    ):
        [worker] = agent.act("start")["workers"]
    assert (worker["http_port"], worker["grpc_port"]) == (first + 2, first + 10002)
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", worker["grpc_port"]), reuse_port=True)


def test_a_port_taken_at_the_last_moment_is_skipped_too(sup, agent):
    first = agent.deploy().status["workers"][0]["http_port"]
    agent.act("stop")
    template, chosen = template_of(sup.process), sup.data_dir / "run"
    known = set(os.listdir(chosen))
    os.kill(template, signal.SIGSTOP)
    try:
        start = in_background(agent.act, "start")
        wait_until(lambda: set(os.listdir(chosen)) - known)
        assert agent.status["state"] == "starting"  # By this answer, it has its port.
        holder = socket.create_server(("127.0.0.1", first + 10000), reuse_port=True)
    finally:
        os.kill(template, signal.SIGCONT)
    with holder:
        assert start.result(60)["workers"][0]["http_port"] == first + 1


def test_a_second_supervisor_on_one_data_folder_refuses_to_start(sup, agent):
    pids = agent.deploy().pids
    second = sup.cli("serve", "--port", sup.port + 90)
    assert second.returncode == 1
    assert f"Another supervisor is using {sup.data_dir}" in second.stderr
    assert [agent.result()["pid"]] == pids


@pytest.mark.heavy
def test_two_supervisors_share_worker_ports_and_leave_each_other_alone(sup, agent, tmp_path):
    with Supervisor(tmp_path, "--worker-port-base", sup.port + 1) as other:
        twin = Probe(other, agent.name)
        for deploy in [in_background(each.deploy, replicas=4) for each in (agent, twin)]:
            deploy.result(60)
        workers = agent.status["workers"] + twin.status["workers"]
        assert len({worker["grpc_port"] for worker in workers}) == 8
    assert agent.pids == [worker["pid"] for worker in workers[:4]]
    assert agent.status["restarts"] == 0


def test_sigterm_drains_and_the_next_start_restores_every_state(tmp_path):
    with Supervisor(tmp_path, "--drain-timeout", "5m") as sup:
        callee, caller = Probe(sup).deploy("1").deploy("2"), Probe(sup).deploy(calls=["*"])
        sleepy, stopped, failed = Probe(sup).deploy(idle_timeout="1h"), Probe(sup), Probe(sup)
        stopped.deploy().act("stop")
        failed.try_deploy("1", BROKEN)
        callee.configure({"settings.kept": "yes"})
        tree = [*callee.pids, *caller.pids, *callee.result("spawn"), template_of(sup.process)]
        direct, chained = Held(callee), Held(callee, through=caller)
        with sleepy.gate() as arrival:
            upgrade = in_background(sleepy.try_deploy, "2", GATED)
            tree.append(arrival())
            sup.process.send_signal(signal.SIGTERM)
            wait_until(lambda: refuses_connections(sup))
            assert direct.release().status_code == 200
            assert chained.release().json()["status"] == 200
            assert sup.process.wait(60) == 0
        assert upgrade.result(60).status_code == 503
        assert not any(map(is_alive, tree))

        sup.start()
        states = [each.status["state"] for each in (callee, sleepy, stopped, failed)]
        assert states == ["running", "idle", "stopped", "failed"]
        assert callee.result()["settings"] == {"kept": "yes"}
        assert callee.act("rollback")["version"] == "1"
        assert sleepy.result()["version"] == "1"

        with callee.ticking() as lines:  # A second signal does not wait for the deadline.
            sup.process.send_signal(signal.SIGINT)
            wait_until(lambda: refuses_connections(sup))
            assert sup.stop(signal.SIGINT) == 0
            assert ending(lines) == ("error", "stopped")
        assert_no_fault(sup)


@pytest.mark.heavy
def test_after_sigkill_no_old_worker_lives_or_holds_a_port(sup, agent):
    [worker] = agent.deploy().status["workers"]
    children = [*agent.result("spawn"), agent.result("fork")]  # The last holds the ports.
    template = template_of(sup.process)
    os.kill(worker["pid"], signal.SIGSTOP)  # So it can't notice, and must be killed by the kernel.
    sup.stop(signal.SIGKILL)
    wait_until_gone(worker["pid"], template)
    assert not ports_free(worker["http_port"])
    sup.start()
    assert not any(map(is_alive, children))
    assert agent.status["workers"][0]["http_port"] == worker["http_port"]
    assert agent.call().status_code == 200


@pytest.mark.heavy
def test_a_damaged_stored_package_is_mended_by_deploying_it_again(sup, agent):
    source = agent.write()
    folder = sup.data_dir / "packages" / sup.deploy(source)["digest"].removeprefix("sha256:")
    agent.act("stop")
    sup.stop()
    (folder / "settled").unlink(missing_ok=True)
    (folder / "package.apkg").write_bytes(b"cut short")
    sup.start()
    assert "deploy it again" in agent.try_to("start").text
    assert sup.deploy(source)["state"] == "running"
