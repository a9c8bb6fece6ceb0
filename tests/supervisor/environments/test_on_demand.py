"""`ctx.install` in an ordinary agent, as an ordinary user, with an index that needs a password."""

import errno
import functools
import http.server
import inspect
import io
import os
import signal
import socket
import sys
import tarfile
import tempfile
import threading
from glob import glob
from pathlib import Path

import pytest

from tests.supervisor.environments.test_projects import Index
from tests.support import as_nobody, wheels
from tests.support.supervisor import BIN, Supervisor, wait_until, write_agent

pytestmark = pytest.mark.heavy

PASSWORD = "hush-hush"
MANIFEST = """
name: user
version: 1.0.0
installs: true
network: false
replicas: 2
exports: [{name: run, handler: "main:run"}]
"""
MAIN = """
import subprocess, tempfile
from pathlib import Path
from par_worker import Context

async def run(ctx: Context, code: str, dependencies: list = [], files: dict = {}):
    folder = Path(tempfile.mkdtemp())
    for name, text in files.items():
        (folder / name).write_text(text)
    async with ctx.install(dependencies, project=folder if files else None) as path:
        done = subprocess.run([path / "bin/python", "-c", code], capture_output=True, text=True)
    return (done.stdout + done.stderr).strip()
"""
# A backend that installs what its build could see.
BACKEND = f"""{inspect.getsource(wheels)}
import os, pathlib, shapes

def build_wheel(folder, *_, **__):
    seen = repr([dict(os.environ), os.urandom(8).hex()])
    write_wheel(pathlib.Path(folder), "own", "1", {{"seen.py": f"print({{seen!r}})"}})
    return "own-1-py3-none-any.whl"

build_editable = build_wheel
"""
PROJECT = {
    "pyproject.toml": "[build-system]\nrequires = ['shapes']\nbuild-backend = 'backend'\n"
    "backend-path = ['.']\n",
    "backend.py": BACKEND,
}


class FailingIndex(Index):
    def do_GET(self):
        if "unanswered" not in self.path:
            super().do_GET()


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    files = tmp_path_factory.mktemp("index")
    wheels.write_wheel(files, "shapes", "1.0", {"shapes.py": "print('shapes')"})
    for name in ("large", "larger"):
        wheels.write_wheel(files, name, "1.0", {f"{name}.py": "", "data": os.urandom(3 * 2**20)})
    with tarfile.open(files / "own-1.tar.gz", "w:gz") as source:
        for name, text in PROJECT.items():
            member = tarfile.TarInfo(f"own-1/{name}")
            member.size = len(text)
            source.addfile(member, io.BytesIO(text.encode()))
    handler = functools.partial(FailingIndex, directory=files)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.files, server.asked, server.host = files, [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def sup(index):
    variables = {"UV_DEFAULT_INDEX": f"http://me:{PASSWORD}@{index.host}/private/simple"}
    variables["PAR_DISABLE_KERNEL_FEATURES"] = "landlock>1"  # As on Linux 5.15.
    variables["UV_HTTP_RETRIES"] = "1"
    flags = ("--install-cache", "5MB", "--allow-source-builds")
    with tempfile.TemporaryDirectory() as home:
        command = [str(BIN / "par-supervisor")]
        if os.getuid() == 0:
            os.chown(home, as_nobody.NOBODY, as_nobody.NOBODY)
            command = [sys.executable, as_nobody.__file__, *command]
        with Supervisor(home, *flags, env=variables, command=command) as supervisor:
            supervisor.deploy(write_agent(Path(home, "user"), MANIFEST, MAIN))
            yield supervisor


def run(sup, code, token=None, **fields):
    return sup.result("user", "run", {"code": code, **fields}, token)


def test_the_right_is_shown_and_can_be_taken_away(sup):
    assert "Installs:  any package of the index" in sup.cli("status", "user").stdout
    assert not sup.configure("user", {"installs": "false"})["permissions"]["installs"]
    try:
        error = sup.call("user", "run", {"code": ""}).json()["error"]
        assert error["code"] == "install_unavailable" and "installs=true" in error["message"]
    finally:
        sup.configure("user", {"installs": None})


def test_the_cache_needs_no_index_even_after_a_kill(sup, index):
    assert run(sup, "import shapes", dependencies=["shapes"]) == "shapes"
    index.asked.clear()
    sup.restart(signal.SIGKILL)
    assert run(sup, "import shapes", dependencies=["shapes"]) == "shapes"
    assert not index.asked
    assert not [*sup.data_dir.glob("tmp/*-installs/*")]


def test_an_index_that_does_not_answer_is_not_blamed_on_the_requirements(sup):
    for name, code in (("unanswered", "install_unavailable"), ("absent", "install_failed")):
        error = sup.call("user", "run", {"code": "", "dependencies": [name]}).json()["error"]
        assert error["code"] == code and PASSWORD not in error["message"], error


def test_the_agent_cannot_change_an_environment(sup):
    code = "import shapes; open(shapes.__file__, 'a')"
    assert "PermissionError" in run(sup, code, dependencies=["shapes"])


def test_a_build_sees_no_password_and_is_kept_only_for_its_owner(sup):
    seen = run(sup, "import seen", files=PROJECT)
    assert "HOME" in seen and PASSWORD not in seen
    build_id = seen.split()[-1]
    assert run(sup, "import seen", files=PROJECT).endswith(build_id)
    other = run(sup, "import seen", sup.create_token("other"), files=PROJECT)
    assert "HOME" in other and build_id not in other
    online = {  # Only the second try is told of the index.
        "pyproject.toml": PROJECT["pyproject.toml"].replace("'shapes'", ""),
        "backend.py": BACKEND.replace(", shapes", "; os.environ['UV_DEFAULT_INDEX']"),
    }
    seen = run(sup, "import seen", files=online)
    assert "UV_DEFAULT_INDEX" in seen and PASSWORD not in seen
    error = sup.call("user", "run", {"code": "", "dependencies": ["own"]}).json()["error"]
    assert "gets no password" in error["message"] and PASSWORD not in error["message"]


def test_a_build_reaches_the_index_and_the_hosts_that_the_operator_adds(index, tmp_path):
    variables = {"UV_DEFAULT_INDEX": f"http://{index.host}/open/simple"}
    with (
        socket.create_server(("127.0.0.1", 0)) as added,
        socket.create_server(("127.0.0.1", 0)) as other,
        Supervisor(
            tmp_path, f"--index-host=127.0.0.1:{added.getsockname()[1]}", env=variables
        ) as sup,
    ):
        sup.deploy(write_agent(tmp_path / "user", MANIFEST.replace("replicas: 2", ""), MAIN))
        assert index.host in run(sup, "import seen", dependencies=["own"])
        connecting = (
            "import socket\n"
            f"assert socket.socket().connect_ex({added.getsockname()}) == 0\n"
            f"assert socket.socket().connect_ex({other.getsockname()}) == {errno.EACCES}\n"
        )
        files = PROJECT | {"backend.py": connecting + BACKEND}
        assert index.host in run(sup, "import seen", files=files)


def test_the_cache_drops_what_was_unused_longest(sup):
    def cached():
        # Path.glob fails if a folder goes while it looks.
        return [Path(it).name for it in glob(f"{sup.data_dir}/installs/parts/*/lib/*/*/large*.py")]

    for name in ("large", "larger"):
        assert run(sup, f"import {name}", dependencies=[name]) == ""
    wait_until(lambda: cached() == ["larger.py"])
    assert run(sup, "import large", dependencies=["large"]) == ""
    wait_until(lambda: cached() == ["large.py"])
