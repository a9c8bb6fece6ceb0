"""How a command is found and started, and what a deploy says when it can't serve."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.supervisor.programs.node import node_agent
from tests.support.supervisor import Supervisor, write_agent

pytestmark = pytest.mark.heavy

IDLE = "console.log('Warming up'); setInterval(() => {}, 1000)"
SICK = """
const sick = (_, res) => res.writeHead(503).end("No database");
require("http").createServer(sick).listen(process.env.PORT);
"""


def failure(sup, folder):
    reply = sup.try_deploy(folder)
    assert reply.status_code == 422, reply.text
    return reply.json()["error"]["message"]


@pytest.fixture(scope="module")
def old(sup, tmp_path_factory):
    sup.deploy(node_agent(tmp_path_factory.mktemp("old"), "old"))
    return sup.result("old", "about")


def test_what_the_program_starts_with(old, sup):
    variables = old["env"]
    assert old["cwd"] == variables["AGENT_CODE_PATH"]
    assert variables["WORKSPACE_PATH"] == str(sup.workspace("old"))
    assert (variables["HOST"], variables["PORT"]) == ("127.0.0.1", variables["PAR_HTTP_PORT"])
    assert "Listening" in sup.logs("old")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["nodee", "server.js"], ["There is no program 'nodee' on PATH"]),
        (["node server.js"], ["give each word as an item of its own"]),
        (["server.js"], ["write ./server.js"]),
        (["./run.sh"], ["The package has no file ./run.sh"]),
        (["./server.js"], ["Permission denied", "chmod +x"]),
        ("echo No key >&2; exit 98", ["No key", "`sh` ended with exit status 98"]),
        ("true", ["`true` ended with exit status 0. It must keep serving."]),
    ],
)
def test_a_command_that_cannot_run_leaves_the_old_version(sup, old, tmp_path, command, said):
    message = failure(sup, node_agent(tmp_path, "old", version="2", command=command))
    assert all(text in message for text in said) and "Traceback" not in message, message
    assert sup.result("old", "about")["pid"] == old["pid"]


def test_a_program_that_never_becomes_ready(tmp_path):
    cases = [
        ({"command": ["node", "-e", IDLE]}, ["Warming up", "It never listened", "$PORT"]),
        ({"command": ["node", "-e", SICK], "health": "/up"}, ["GET /up answered 503: No database"]),
        ({"command": "node server.js 0"}, ["Listening", "and not on the port in $PORT"]),
        ({"command": "node server.js 3000", "port": 8080, "network": False}, ["another port"]),
    ]
    with Supervisor(tmp_path, "--start-timeout", "12s") as sup:
        sup.deploy(node_agent(tmp_path, "node"))
        names = ["node", "sick", "elsewhere", "sealed"]
        folders = [
            node_agent(tmp_path, n, **keys) for n, (keys, _) in zip(names, cases, strict=True)
        ]
        with ThreadPoolExecutor(len(cases)) as pool:
            messages = list(pool.map(partial(failure, sup), folders))
        for message, (_, said) in zip(messages, cases, strict=True):
            assert all(text in message for text in said), message
        assert sup.result("node", "echo") == {}


def test_a_script_of_the_package_can_work_in_the_workspace(sup, tmp_path):
    script = '#!/bin/sh\nexec node "$AGENT_CODE_PATH/server.js" "$1"\n'
    keys = {"command": ["./run.sh", "${PORT}"], "workdir": "workspace"}
    folder = node_agent(tmp_path, "script", {"run.sh": script}, **keys)
    (folder / "run.sh").chmod(0o755)
    sup.deploy(folder)
    assert sup.result("script", "about")["cwd"] == str(sup.workspace("script"))


def test_a_python_agent_can_work_in_its_package(sup, tmp_path):
    manifest = "{name: here, version: 1, workdir: package, exports: [{name: go, handler: main:go}]}"
    main = "import pathlib\ndef go(): return pathlib.Path('prompt.txt').read_text()"
    sup.deploy(write_agent(tmp_path, manifest, main, {"prompt.txt": "Be brief."}))
    assert sup.result("here", "go") == "Be brief."


def test_the_worker_loads_no_module_of_the_package(sup, tmp_path):
    exports = [{"name": "echo", "path": "/echo", "input_schema": {"type": "object"}}]
    files = {"jsonschema.py": "raise SystemExit('The package was imported')"}
    sup.deploy(node_agent(tmp_path, "shadow", files, exports=exports))
    assert sup.call("shadow", "echo", [1]).status_code == 422


def test_a_python_program_has_its_environment_and_the_worker_does_not(sup, tmp_path):
    keys = {"exports": [], "dependencies": ["pydantic==1.10.22"]}
    keys["command"] = (
        "python -c 'import pydantic; print(pydantic.VERSION)'; python -m http.server $PORT"
    )
    status = sup.deploy(node_agent(tmp_path, "pinned", {"a.txt": "Served"}, **keys))
    assert sup.http.get("/agents/pinned/a.txt").text == "Served"
    assert "1.10.22" in sup.logs("pinned")
    assert "/environments/" not in Path(f"/proc/{status['workers'][0]['pid']}/maps").read_text()


def test_a_runtime_outside_the_systems_folders(tmp_path):
    """As nvm installs it: on the PATH of whoever starts the supervisor, with `lib` beside it."""
    prefix = tmp_path / "nvm"
    write_agent(prefix, "", files={"lib/part.js": "", "bin/other": "", "notes.txt": ""})
    shutil.copy(shutil.which("node"), prefix / "bin/node")
    with Supervisor(tmp_path / "par", env={"PATH": f"{prefix}/bin:{os.environ['PATH']}"}) as sup:
        sup.deploy(node_agent(tmp_path, "nvm", command="exec node server.js"))
        assert sup.result("nvm", "about")["node"] == str(prefix / "bin/node")
        assert sup.result("nvm", "read", {"path": f"{prefix}/lib/part.js"}) == "ok"
        assert sup.result("nvm", "read", {"path": f"{prefix}/notes.txt"}) == "EACCES"
    shutil.rmtree(prefix)
