"""Runs what build_images.sh built, under buildah's chroot, in a network with only loopback."""

import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.supervisor import REPO, wait_until

pytestmark = pytest.mark.image


def buildah(*arguments):
    folder = Path(os.environ["IMAGE_DIR"])
    return ["buildah", "--root", folder / "storage", "--runroot", folder / "run", *arguments]


def output(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture
def container(request):
    """Its name, and the image's configuration."""
    image = f"localhost/par-{request.param}"
    name = output(buildah("from", "--pull-never", image))
    yield name, json.loads(output(buildah("inspect", "--type", "image", image)))["Docker"]["config"]
    output(buildah("rm", name))


@pytest.mark.parametrize("container", ["supervisor"], indirect=True)
def test_it_serves_the_shipped_agents_with_no_network_and_no_root(container, tmp_path):
    name, config = container
    data = tmp_path / "data"
    data.mkdir(mode=0o700)
    os.chown(data, 10001, 10001)
    run = buildah("run", "--isolation", "chroot", "--volume", f"{data}:/var/lib/par", name, "--")
    offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    log = tmp_path / "log"
    with log.open("w") as file:
        command = [*offline, *run, *config["Entrypoint"], *config["Cmd"]]
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)

    def inside(*command):
        return output(["nsenter", "--net", "--target", str(server.pid), *run, *command])

    def settled():
        agents = json.loads(inside("par-supervisor", "status", "--json"))["agents"]
        busy = any(agent["state"] in ("installing", "starting") for agent in agents)
        return None if busy else agents

    try:
        wait_until(lambda: "PAR is ready" in log.read_text() or server.poll(), 120, log.read_text)
        assert server.poll() is None, log.read_text()
        inside(*config["Healthcheck"]["Test"][1:])
        agents = wait_until(settled, 120)
        assert len(agents) == len(list(REPO.glob("agents/*/agent.yaml")))
        assert [a for a in agents if a["state"] not in ("running", "idle")] == []
        assert [path.name for path in (data / "environments").iterdir()] == ["resolved"]

        code = json.dumps(
            {"code": "import os, pandas; [os.getuid(), int(pandas.Series([1, 2]).sum())]"}
        )
        answer = json.loads(inside("par-supervisor", "call", "python-exec", "execute", code))
        assert answer["result"] == [10001, 3], answer
        inside("par-worker", "--help")
        inside("python", "-c", "import boto3, opentelemetry.sdk")
        inside("par-supervisor", "backup", "/tmp/par.tar.gz")
    finally:
        if server.poll() is None:
            tree = psutil.Process(server.pid).children(recursive=True)
            # Not buildah's own processes, which would pass it on as SIGKILL.
            next(process for process in tree if process.name() == "par-supervisor").terminate()
        status = server.wait(60)
    assert status == 0, log.read_text()


@pytest.mark.parametrize("container", ["operator"], indirect=True)
def test_the_operators_entry_point_loads(container):
    name, config = container
    assert config["Entrypoint"] == ["python", "-m", "par_operator"]
    script = "import os, kopf, kr8s, par_operator.__main__; print(os.getuid())"
    run = buildah("run", "--isolation", "chroot", name, "--", "python", "-c", script)
    assert output(["unshare", "--net", *run]) == "10001"
