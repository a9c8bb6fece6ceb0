"""Runs what build_images.sh built, under buildah's chroot, in a network with only loopback."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.deploy import programs
from tests.support.supervisor import REPO, wait_until, write_agent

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


@contextlib.contextmanager
def serving(container, folder, *flags):
    """Yields a function that runs a command in the container. It sees `folder`/given at /given."""
    name, config = container
    (folder / "given").mkdir(exist_ok=True)
    os.chown(folder / "given", 10001, 10001)
    # The data folder is the image's own volume, which buildah keeps for the container.
    run = buildah("run", "--isolation", "chroot", "--volume", f"{folder}/given:/given", name, "--")
    offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    log = folder / "log"
    with log.open("w") as file:
        command = [*offline, *run, *config["Entrypoint"], *config["Cmd"], *flags]
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    try:
        wait_until(lambda: "PAR is ready" in log.read_text() or server.poll(), 120, log.read_text)
        assert server.poll() is None, log.read_text()
        yield lambda *words: output(["nsenter", "--net", "--target", str(server.pid), *run, *words])
    finally:
        if server.poll() is None:
            tree = psutil.Process(server.pid).children(recursive=True)
            # Not buildah's own processes, which would pass it on as SIGKILL.
            next(process for process in tree if process.name() == "par-supervisor").terminate()
        status = server.wait(60)
    assert status == 0, log.read_text()


@pytest.mark.parametrize("container", ["supervisor"], indirect=True)
def test_it_serves_the_shipped_agents_with_no_network_and_no_root(container, tmp_path):
    def settled():
        agents = json.loads(inside("par-supervisor", "status", "--json"))["agents"]
        busy = any(agent["state"] in ("installing", "starting") for agent in agents)
        return None if busy else agents

    with serving(container, tmp_path) as inside:
        inside(*container[1]["Healthcheck"]["Test"][1:])
        agents = wait_until(settled, 120)
        assert len(agents) == len(list(REPO.glob("agents/*/agent.yaml")))
        assert [a for a in agents if a["state"] not in ("running", "idle")] == []
        assert inside("ls", "/var/lib/par/environments").split() == ["resolved"]

        code = json.dumps(
            {"code": "import os, pandas; [os.getuid(), int(pandas.Series([1, 2]).sum())]"}
        )
        answer = json.loads(inside("par-supervisor", "call", "python-exec", "execute", code))
        assert answer["result"] == [10001, 3], answer
        inside("par-worker", "--help")
        inside("python", "-c", "import boto3, opentelemetry.sdk")
        inside("par-supervisor", "backup", "/tmp/par.tar.gz")


@pytest.mark.parametrize("container", ["supervisor"], indirect=True)
def test_it_runs_existing_projects_or_says_what_it_lacks(container, tmp_path):
    given = tmp_path / "given"
    manifest = re.sub("python: .*", 'python: "3.11"', programs.SERVER_MANIFEST)
    write_agent(given / "program", manifest, programs.SERVER, {"../docs/a.txt": "mounted"})
    write_agent(given / "tools", programs.TOOLS_MANIFEST, programs.TOOLS)
    with serving(container, tmp_path, "--bundled", "none") as inside:
        inside("par-supervisor", "deploy", "/given/program", "--set", "mounts.docs=/given/docs")
        assert json.loads(inside("par-supervisor", "call", "program", "look")) == programs.SEEN
        inside("par-supervisor", "deploy", "/given/tools")
        answer = inside("par-supervisor", "call", "tools", "add", '{"a": 1, "b": 2}')
        assert json.loads(answer) == {"sum": 3}

        for keys, reason in {
            "command: [node, a.js]": "node",
            "command: [python, a.py]\nsetup: npm ci": "npm: not found",
            "command: [python, a.py]\npython: '3.13'": "Python 3.13",
        }.items():
            write_agent(given / "lacking", f"name: lacking\nversion: 1.0.0\n{keys}\n")
            assert reason in inside("sh", "-c", "! par-supervisor deploy /given/lacking 2>&1")


@pytest.mark.parametrize("container", ["node"], indirect=True)
def test_built_with_node_it_runs_an_adopted_project(container, tmp_path):
    project = tmp_path / "given/hello"
    project.mkdir(parents=True)
    os.chown(project, 10001, 10001)
    scripts = {"build": "echo hello > made.txt", "start": "node server.js"}
    (project / "package.json").write_text(json.dumps({"scripts": scripts}))
    (project / "server.js").write_text(
        "require('http').createServer((_, reply) => reply.end(require('fs').readFileSync("
        "'made.txt'))).listen(process.env.PORT)"
    )
    with serving(container, tmp_path, "--bundled", "none") as inside:
        inside("apkg", "adopt", "/given/hello")
        inside("par-supervisor", "deploy", "/given/hello", "--set", "anonymous=true")
        fetch = "fetch('http://127.0.0.1:8000/agents/hello/').then(r => r.text()).then(console.log)"
        assert inside("node", "-e", fetch) == "hello"


@pytest.mark.parametrize("container", ["operator"], indirect=True)
def test_the_operators_entry_point_loads(container):
    name, config = container
    assert config["Entrypoint"] == ["python", "-m", "par_operator"]
    script = "import os, kopf, kr8s, par_operator.__main__; print(os.getuid())"
    run = buildah("run", "--isolation", "chroot", name, "--", "python", "-c", script)
    assert output(["unshare", "--net", *run]) == "10001"
