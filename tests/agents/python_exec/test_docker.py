"""The `docker` executor: its commands and its protocol through a stand-in, then a real engine."""

import base64
import csv
import json
import os
import shlex
import socket
import sys
from pathlib import Path

import pytest

from par_worker import CallError
from tests.agents.python_exec.harness import (
    AGENT,
    PATIENT,
    PNG,
    Session,
    is_gone,
    open_agent,
)
from tests.support.supervisor import wait_until

HAS_ENGINE = "DOCKER_HOST" in os.environ or Path("/var/run/docker.sock").exists()


class StandIn:
    def __init__(self, folder):
        self.folder = folder
        script = Path(__file__).with_name("docker_stand_in.py")
        command = shlex.join([sys.executable, "-S", str(script), str(folder)])
        (folder / "docker").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "docker").chmod(0o755)

    def open(self, **settings):
        environment = {"PATH": f"{self.folder}:{os.environ['PATH']}"}
        return open_agent(environment=environment, executor="docker", **settings)

    def refuse(self, command):
        (self.folder / f"fail-{command}").touch()

    def commands(self, name):
        logged = map(json.loads, (self.folder / "commands").read_text().splitlines())
        return [entry for entry in logged if entry["arguments"][0] == name]


@pytest.fixture(scope="module")
def docker(tmp_path_factory):
    return StandIn(tmp_path_factory.mktemp("docker"))


@pytest.fixture(scope="module")
def agent(docker):
    # Each in a tier of its own, so that a test of one limit never meets the other.
    tiers = {"small": {"memory": "48MB"}, "large": {"cpu_seconds": 0.5}}
    with docker.open(tiers=tiers, **PATIENT) as opened:
        yield opened


def test_each_session_gets_one_locked_down_container(docker, session):
    folder, pid = session.folder, session.pid
    (run,) = (c["arguments"] for c in docker.commands("run") if str(folder) in c["arguments"][-1])
    assert {
        *("--rm", "--network=none", "--read-only", "--cap-drop=ALL", "--pids-limit=256"),
        *("--security-opt=no-new-privileges", f"--user={os.getuid()}:{os.getgid()}"),
        *(f"--memory={1536 << 20}", f"--memory-swap={1536 << 20}"),
    } <= set(run)
    mounts = list(csv.reader(word[8:] for word in run if word.startswith("--mount=")))
    assert [(mount[1], mount[3:]) for mount in mounts] == [
        (f"source={AGENT / 'par_python_exec'}", ["readonly"]),
        (f"source={folder}", []),
        (f"source={folder.with_name('tmp')}", []),
    ]
    session.call("close_session")
    (name,) = (word[7:] for word in run if word.startswith("--name="))
    assert docker.commands("rm")[-1]["arguments"] == ["rm", "--force", name]
    wait_until(lambda: is_gone(pid))


def test_the_relay_loads_the_filter_that_the_worker_compiled(session):
    assert session.run("import os; os.memfd_create('x')")["error_type"] == "OSError"
    unmark = "import resource; resource.setrlimit(resource.RLIMIT_RSS, (1, 1))"
    assert "not allowed" in session.run(unmark)["error"]
    assert session.value("import resource; resource.getrlimit(resource.RLIMIT_RSS)[1]") > 1


def test_the_image_is_built_once_with_the_agents_packages(docker, agent, session):
    session.value("1")
    Session(agent).value("1")
    (build,) = docker.commands("build")
    assert all(package in build["recipe"] for package in ("numpy", "pandas", "matplotlib"))
    assert build["arguments"][2] in docker.commands("run")[-1]["arguments"]
    assert agent.call("get_info")["isolation"]["executor"] == "docker"


def test_state_output_files_and_images_pass_through_the_relay(session):
    session.value("kept = open('in').read() + big", files={"in": "a"}, context={"big": "b" * 10**6})
    answer = session.run(
        "import os\nprint('x' * 200_000)\nos.system('echo child >&2')\n"
        "open('out', 'w').write('c')\n"
        f"class Picture:\n    def _repr_png_(self): return {PNG!r}\nPicture()"
    )
    assert (answer["stdout"], answer["stderr"]) == ("x" * 200_000 + "\n", "child\n")
    assert answer["files"] == {"out": "c"}
    assert base64.b64decode(answer["images"][0]["base64"]) == PNG
    assert session.value("kept") == "a" + "b" * 10**6


@pytest.mark.parametrize(
    ("code", "timeout", "error_type", "reset"),
    [
        ("time.sleep(999)", 0.2, "TimeoutError", False),
        ("while True: pass", 60, "CpuLimitError", False),
        ("held = b'x' * (80 << 20); time.sleep(999)", 60, "MemoryError", True),
        ("import os; os._exit(3)", 60, "SessionCrashed", True),
    ],
)
def test_limits_and_crashes_through_the_relay(session, code, timeout, error_type, reset):
    session.value("import time")
    tier = "large" if error_type == "CpuLimitError" else "small"
    assert session.run(code, timeout=timeout, tier=tier)["error_type"] == error_type
    after = session.run("'time' not in globals()")
    assert (after["result"], after["session_reset"]) == (reset, reset)


def test_with_no_engine_it_falls_back_only_if_told_to(tmp_path):
    docker = StandIn(tmp_path)
    docker.refuse("version")
    with docker.open(fallback_executor="subprocess") as agent:
        assert agent.call("get_info")["isolation"]["executor"] == "subprocess"
        assert Session(agent).value("1 + 1") == 2
    with docker.open() as agent, pytest.raises(CallError, match="No Docker engine answers"):
        Session(agent).run("1")


def test_a_container_that_does_not_start_gives_the_clients_words(tmp_path):
    docker = StandIn(tmp_path)
    docker.refuse("run")
    with docker.open(docker_image="own/image:1") as agent:
        with pytest.raises(CallError, match="the stand-in refuses `run`"):
            Session(agent).run("1")
        assert docker.commands("pull")[0]["arguments"] == ["pull", "own/image:1"]


@pytest.mark.heavy
@pytest.mark.timeout(900)
@pytest.mark.skipif(not HAS_ENGINE, reason="needs a Docker engine")
def test_a_real_container(tmp_path):
    private = tmp_path / "private.txt"
    private.write_text("private")
    with open_agent(executor="docker") as agent, socket.create_server(("127.0.0.1", 0)) as listener:
        session = Session(agent)
        session.value("import pandas\nframe = pandas.read_csv('a.csv')", files={"a.csv": "n\n1\n2"})
        assert len(session.run("frame.plot()")["images"]) == 1
        assert session.run(f"open({str(private)!r})")["error_type"] == "FileNotFoundError"
        connect = f"import socket\nsocket.create_connection({listener.getsockname()})"
        assert session.run(connect)["error_type"] == "ConnectionRefusedError"
        assert session.run("while True: pass", timeout=1)["error_type"] == "TimeoutError"
        assert session.value("len(frame)") == 2
