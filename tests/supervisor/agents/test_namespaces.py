"""A disk that fills, and life as PID 1: each in a namespace that ends with the test."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.supervisor.agents.load import Load
from tests.supervisor.agents.scene import Held, Probe, assert_no_fault, in_background
from tests.support.supervisor import BIN, Supervisor, wait_until

pytestmark = pytest.mark.heavy
AS_ROOT = os.geteuid() == 0
UNSHARE = ["unshare", "--mount", *([] if AS_ROOT else ["--map-root-user"])]
SUPERVISOR = str(BIN / "par-supervisor")


@pytest.fixture(autouse=True)
def _namespaces():
    trial = subprocess.run(" ".join([*UNSHARE, "--pid --fork --mount-proc true"]), shell=True)
    if trial.returncode:
        pytest.skip("this user may make no namespaces here")


@contextlib.contextmanager
def on_a_small_disk(folder):
    data = folder / "data"
    data.mkdir()
    script = 'mount -t tmpfs -o size=16m,nr_inodes=1000 small "$0" && echo mounted && exec cat'
    with subprocess.Popen(
        [*UNSHARE, "sh", "-c", script, data], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        as_user = [] if AS_ROOT else ["--user", "--preserve-credentials"]
        command = ["nsenter", f"--target={holder.pid}", "--mount", *as_user, SUPERVISOR]
        flags = ("--max-restarts", "2", "--max-backoff", "100ms")
        env = {"PAR_ADMIN_TOKEN": "for-the-small-disk"}
        with Supervisor(folder, *flags, command=command, env=env) as sup:
            yield sup
        assert_no_fault(sup)


def is_disk_full(reply):
    return (reply.status_code, reply.json()["error"]["code"]) == (507, "disk_full")


def blocked_wake(sup, hog, victim):
    """A call that waits for room. None if PAR's own cleaning up made some after the fill."""
    temp = f"/proc/{sup.process.pid}/root{sup.data_dir}/tmp"
    wait_until(lambda: victim.status["state"] == "idle" and len(os.listdir(temp)) == 2)
    assert hog.result("fill", files=1000, megabytes=0) == "ENOSPC"
    waking = in_background(victim.call)
    wait_until(
        lambda: waking.done() or victim.status["restarts"] > 5, message=lambda: victim.status
    )
    if not waking.done():
        return waking
    assert waking.result().status_code == 200
    return None


def test_a_full_disk_leaves_everyone_serving_and_its_cause_can_be_removed(tmp_path):
    with on_a_small_disk(tmp_path) as sup:
        hog, neighbour = (Probe(sup).deploy(calls=["*"]) for _ in range(2))
        victim = Probe(sup).deploy(idle_timeout="100ms")
        with Load(neighbour, neighbour) as load:
            assert hog.result("fill", files=100, megabytes=1) == "ENOSPC"
            neighbour.result("say", text="into a log that can't grow\n", times=1000)
            assert is_disk_full(neighbour.try_deploy("2"))
            config = f"/v1/agents/{neighbour.name}/config"
            assert is_disk_full(sup.http.patch(config, json={"settings.x": "1"}))
            assert neighbour.act("restart")["version"] == "1"
            load.next_round()

            # Now not even a worker's folders can be made. That is no fault of the agent's.
            waking = wait_until(lambda: blocked_wake(sup, hog, victim), 90)
            assert "disk is full" in victim.status["last_error"]

            reply = hog.try_to("stop")
            assert is_disk_full(reply)
            assert "is stopped" in reply.text
            assert hog.status["state"] == "stopped"
            assert hog.remove().status_code == 200
            assert waking.result(60).status_code == 200
            neighbour.deploy("2", calls=["*"])
            load.next_round()
        assert load.failures == []


def test_the_supervisor_starts_again_on_a_full_disk(tmp_path):
    with on_a_small_disk(tmp_path) as sup:
        agent = Probe(sup).deploy()
        for megabytes, number in enumerate((signal.SIGKILL, signal.SIGTERM), 1):
            assert agent.result("fill", files=100, megabytes=megabytes) == "ENOSPC"
            sup.restart(number)
            assert agent.call().status_code == 200


@pytest.mark.parametrize("reserved", [True, False])
def test_commands_find_a_supervisor_that_started_on_a_full_disk(tmp_path, reserved):
    with on_a_small_disk(tmp_path) as sup:
        Probe(sup).deploy().act("stop")
        # The folder as the supervisor sees it, by way of a process that outlives it.
        [holder] = [word.partition("=")[2] for word in sup.command if "--target" in word]
        data = Path(f"/proc/{holder}/root{sup.data_dir}")
        sup.stop(signal.SIGKILL)
        if not reserved:
            (data / "endpoint.json").unlink()
        with pytest.raises(OSError, match="No space"):
            (data / "filler").write_bytes(bytes(2**24))
        # Whatever room the start frees is taken at once, as by a program that fills the disk.
        with open(data / "filler", "ab", buffering=0) as filler:
            sup.launch()

            def fill_until_ready():
                with contextlib.suppress(OSError):
                    filler.write(bytes(2**20))
                return sup.output().count("PAR is ready") == 2

            wait_until(fill_until_ready, message=sup.output)

        def status():
            return subprocess.run([*sup.command, "status"], env=sup.env, capture_output=True)

        if reserved:
            assert status().returncode == 0
        (data / "filler").unlink()
        wait_until(lambda: status().returncode == 0)


def test_as_pid_1_it_reaps_orphans_restarts_workers_and_drains_on_sigterm(tmp_path):
    command = [*UNSHARE, "--pid", "--fork", "--mount-proc", "--kill-child", SUPERVISOR]
    with Supervisor(tmp_path, command=command) as sup:
        [init] = psutil.Process(sup.process.pid).children()
        try:
            with open(f"/proc/{init.pid}/status") as status:
                assert "\t1\nNSpgid" in status.read()  # Its innermost pid.
            agent = Probe(sup).deploy()
            agent.result("spawn")
            tree = [each for each in init.children(recursive=True) if each.name() == "sleep"]
            [orphan] = [each for each in tree if each.ppid() == init.pid]
            orphan.kill()
            wait_until(lambda: not orphan.is_running())  # A zombie would count as running.
            assert agent.call("die", code=1).status_code == 502
            wait_until(lambda: not any(each.is_running() for each in tree))
            held = Held(agent)
        finally:
            init.terminate()
        wait_until(lambda: "calls in flight" in sup.output())
        assert held.release().status_code == 200
        assert sup.process.wait(60) == 0
