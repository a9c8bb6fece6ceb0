"""Sessions with environments of their own, from the real package index, through the client."""

import http.server
import os
import shutil
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.projects import pyproject
from tests.support.real_projects import REAL_PROJECTS
from tests.support.supervisor import Supervisor, wait_until, write_agent

pytestmark = pytest.mark.heavy

TESTER = """
name: tester
version: 1.0.0
calls: [python-exec]
exports: [{name: fix, handler: "main:fix"}]
"""
TESTER_CODE = """
from par_worker import Context
from par_worker.python_exec import Session

async def fix(files: dict, fixed: dict, command: str, ctx: Context):
    async with Session(ctx, project=True) as session:
        return [await session.run(command, files=each, timeout=300) for each in (files, fixed)]
"""
SETUP = "from setuptools import setup\n{}\nsetup(name='own', version='1', {})\n"
NEEDS_SIX = {"tests/test_it.py": "import six, own\ndef test_it(): assert own.VALUE == 1\n"}
OWN = {"own/__init__.py": "VALUE = 1\n"}
LAYOUTS = {
    "a requirements file and no package": OWN | {"requirements.txt": "six\n"},
    "a dependency group and a lock": {
        "src/own/__init__.py": "import six\nVALUE = int(six.__version__ == '1.15.0')\n",
        "pyproject.toml": pyproject(
            "own", more='[dependency-groups]\na = ["six"]\ndev = [{include-group = "a"}]\n'
        ),
        "uv.lock": 'version = 1\n[[package]]\nname = "six"\nversion = "1.15.0"\n',
    },
    "an extra in setup.py, which writes a module": {
        "own/__init__.py": "from own.made import VALUE\n",
        "setup.py": SETUP.format(
            "open('own/made.py', 'w').write('VALUE = 1')",
            "packages=['own'], extras_require={'test': ['six'], 'docs': ['sphinx<0']}",
        ),
    },
    "tox.ini": OWN | {"tox.ini": "[testenv]\ndeps =\n    six\n    py27: mock\n"},
}


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environments")
    with Supervisor(folder, bundled="python-exec") as supervisor:
        supervisor.deploy(write_agent(folder / "tester", TESTER, TESTER_CODE))
        yield supervisor


class Session:
    def __init__(self, sup, **fields):
        self.sup, self.fields = sup, {"session_id": uuid.uuid4().hex, **fields}

    def call(self, export, **fields):
        return self.sup.call("python-exec", export, self.fields | fields)

    def run(self, command, **fields):
        return self.sup.result(
            "python-exec", "run_command", {**self.fields, "command": command, **fields}
        )

    def execute(self, code, **fields):
        return self.sup.result("python-exec", "execute", {**self.fields, "code": code, **fields})

    def failure(self, **fields):
        error = self.call("run_command", command="true", **fields).json()["error"]
        assert error["code"] == "install_failed"
        return error["message"]

    def close(self):
        self.sup.result("python-exec", "close_session", {"session_id": self.fields["session_id"]})


@pytest.fixture
def servers():
    """Two on loopback. Each notes what it is asked."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            self.server.asked.append(self.path)

    with (
        http.server.HTTPServer(("127.0.0.1", 0), Handler) as one,
        http.server.HTTPServer(("127.0.0.1", 0), Handler) as two,
    ):
        for server in (one, two):
            server.asked, server.host = [], f"127.0.0.1:{server.server_port}"
            server.fetch = f"import urllib.request as r; r.urlopen('http://{server.host}').status"
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield one, two
        one.shutdown()
        two.shutdown()


def parts(sup):
    return {path.name: path.stat().st_ino for path in (sup.data_dir / "installs/parts").iterdir()}


def test_a_real_project_fails_with_its_bug_and_passes_once_edited(sup):
    project = REAL_PROJECTS[0]  # The tests of ReAct and of the coder install them all.
    fixed = {project.path: project.files(planted=False)[project.path]}
    command = f"{project.test_command} {project.failing_tests}"
    request = {"files": project.text_files(), "fixed": fixed, "command": command}
    before, after = sup.result("tester", "fix", request)
    assert before["exit_code"] == 1 and not before["success"], before
    assert after["exit_code"] == 0 and after["success"], after
    assert not after["session_reset"] and not after["files"]
    # Other contents of its modules need no other build.
    made = parts(sup)
    again = request | {"files": request["files"] | fixed, "command": "true"}
    assert sup.result("tester", "fix", again)[0]["success"]
    assert parts(sup) == made


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dependencies_are_found_where_projects_state_them(sup, layout):
    answer = Session(sup, project=True).run("pytest -q", files=LAYOUTS[layout] | NEEDS_SIX)
    assert answer["success"] and "1 passed" in answer["stdout"], answer


@pytest.mark.parametrize("packaged", [False, True])
def test_a_projects_own_yaml_is_what_runs(sup, packaged):
    files = {"lib/yaml/__init__.py": "OWN = 1", "test_it.py": "from yaml import OWN\ndef test(): 0"}
    if packaged:
        files["setup.py"] = SETUP.format("", "package_dir={'': 'lib'}, packages=['yaml']")
    session = Session(sup, project=True, dependencies=["pyyaml"])
    assert "1 passed" in session.run("pytest -q", files=files)["stdout"]
    assert session.execute("import yaml; yaml.OWN")["result"] == 1
    assert (
        session.execute("import yaml; yaml.OWN", files={"lib/yaml/__init__.py": "OWN = 2"})[
            "result"
        ]
        == 2
    )


def test_it_has_nothing_of_pars_and_cannot_be_changed(sup):
    session = Session(sup, dependencies=["six"])
    listed = "from importlib import metadata; [each.name for each in metadata.distributions()]"
    assert session.execute(listed)["result"] == ["six"]
    for module in ("yaml", "pytest", "pandas", "par_worker"):
        assert session.execute(f"import {module}")["error_type"] == "ModuleNotFoundError"
    assert "add ipython" in session.execute("!ls")["error"]
    changing = session.execute("import six; open(six.__file__, 'a')")
    assert changing["error_type"] == "PermissionError"
    assert session.execute("import multiprocessing as m; m.get_context('fork').Lock().acquire()")[
        "result"
    ]
    path = session.execute("import sys; sys.prefix")["result"]
    assert not Session(sup, dependencies=["six"]).run(f"ls {path}")["success"]
    assert shutil.which("python", path=f"{path}/bin")
    session.close()
    assert not shutil.which("python", path=f"{path}/bin")


def test_it_follows_changes_and_outlasts_a_failed_one(sup):
    session = Session(sup)
    assert session.execute("x = 1", project=True, files={"requirements.txt": ""})["success"]
    assert session.execute("x", files={"requirements.txt": ""})["result"] == 1
    assert "requirements.txt:1" in session.failure(files={"requirements.txt": "six 1"})
    added = session.execute("import six", files={"requirements.txt": "six"})
    assert added["success"] and added["session_reset"]
    assert "six<0" in session.failure(dependencies=["six<0"])
    assert "URL" in session.failure(dependencies=["six @ http://127.0.0.1:1/six.whl"])
    assert "installer option" in session.failure(dependencies=["--index-url x"])
    kept = session.execute("six.PY3")
    assert kept["result"] is True and not kept["session_reset"]


def test_a_build_reaches_no_other_server_and_its_error_is_shown(sup, servers):
    files = {"setup.py": SETUP.format(servers[0].fetch, "")}
    message = Session(sup, project=True).failure(files=files)
    assert "The project can't be built" in message and "Permission denied" in message
    assert not servers[0].asked


def test_closing_a_session_ends_its_build(sup):
    session = Session(sup, project=True)
    files = {"setup.py": "import time; open('began', 'w').close(); time.sleep(1000)"}
    with ThreadPoolExecutor() as pool:
        call = pool.submit(session.call, "run_command", command="true", files=files)
        [began] = wait_until(lambda: [*sup.data_dir.glob("tmp/*/project/began")], 120)
        session.close()
        assert call.result().json()["error"]["code"] == "session_closed"
    wait_until(lambda: not began.exists())


def test_a_deleted_cache_is_made_again_and_spares_open_sessions(sup):
    session = Session(sup, dependencies=["six"])
    assert session.execute("1")["success"]
    (sup.data_dir / "installs").rename(sup.folder / "deleted")
    shutil.rmtree(sup.folder / "deleted")
    assert session.run("python -c 'import six'")["success"]
    assert Session(sup, dependencies=["six"]).execute("import six")["success"]


def test_a_killed_worker_leaves_no_environment(sup):
    session = Session(sup, dependencies=["six"])
    path = session.execute("import sys; sys.prefix")["result"]
    os.kill(sup.status("python-exec")["workers"][0]["pid"], signal.SIGKILL)
    wait_until(lambda: not os.path.exists(path))
    wait_until(lambda: sup.call("python-exec", "get_info").is_success, 120)
    again = session.execute("import six")
    assert again["success"] and again["session_reset"]


def test_code_reaches_only_the_hosts_that_the_operator_lists(sup, servers):
    listed, other = servers
    assert not Session(sup, dependencies=["six"]).execute(listed.fetch)["success"]
    try:
        sup.configure("python-exec", {"network": "true"})
        assert not Session(sup).execute(listed.fetch)["success"]
        assert not listed.asked
        sup.configure("python-exec", {"network": listed.host})
        for session in (Session(sup), Session(sup, dependencies=["six"])):
            assert session.execute(listed.fetch)["result"] == 204
            assert session.run(f'python -c "{listed.fetch}"')["success"]
            assert "Permission denied" in session.execute(other.fetch)["error"]
            unix = session.execute("import socket; socket.socket(socket.AF_UNIX)")
            assert unix["error_type"] == "PermissionError"
        assert not other.asked
    finally:
        sup.configure("python-exec", {"network": "false"})
