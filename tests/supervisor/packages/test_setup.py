"""`setup` runs once for each version, confined and bounded, and its files join the package."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from tests.support import as_nobody
from tests.support.supervisor import BIN, Supervisor, wait_until, write_agent

MAIN = """
from pathlib import Path

HERE = Path(__file__).parent

def read(name: str) -> str:
    return (HERE / name).read_text()

def folder() -> str:
    return str(HERE)
"""
NPMRC = """\
registry = "http://ada:hunter2@127.0.0.1:9/npm/"
@acme:registry=http://127.0.0.1:9/acme/
//127.0.0.1:9/npm/:_authToken=hunter2
"""


def agent(folder, name, script, version="1.0.0", more=""):
    manifest = f"""\
name: {name}
version: {version}
setup: sh ./setup.sh
exports: [{{name: read, handler: main:read}}, {{name: folder, handler: main:folder}}]
{more}
"""
    files = {"setup.sh": f"set -e\n{script}\n", "packed.txt": "as packed"}
    return write_agent(folder / f"{name}-{version}", manifest, MAIN, files)


def read(supervisor, name, file):
    return supervisor.result(name, "read", {"name": file})


def failure(reply):
    assert reply.status_code == 422, reply.text
    assert reply.json()["error"]["code"] == "setup_failed"
    return reply.json()["error"]["message"]


def copies(supervisor):
    return sorted(supervisor.data_dir.glob("packages/*/setup-*"))


def sleepers(supervisor):
    """The live `sleep` processes whose working folder is in its data folder."""
    return [
        process
        for process in psutil.process_iter(["name", "cwd"])
        if process.info["name"] == "sleep"
        and (process.info["cwd"] or "").startswith(str(supervisor.data_dir))
    ]


@pytest.fixture
def counter():
    """A server whose reply is the number of requests so far. `fetch` is a command that asks it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.count += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"%d" % server.count)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.count, server.fetch = 0, f"curl -sS http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def supervisor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("setup")
    (folder / "npmrc").write_text(NPMRC)
    variables = {
        "NPM_CONFIG_USERCONFIG": str(folder / "npmrc"),
        "NPM_CONFIG__AUTH": "hunter2",
        "PIP_INDEX_URL": "http://ada:hunter2@127.0.0.1:9/simple",
        "UV_INDEX_PRIVATE_PASSWORD": "hunter2",
        "OPENAI_API_KEY": "hunter2",
        "API_KEY": "hunter2",
    }
    flags = ("--pass-env", "API_KEY", "--build-memory", "128MB", "--max-files", "50")
    with Supervisor(folder, *flags, env=variables) as supervisor:
        yield supervisor


def test_it_runs_once_for_each_version(supervisor, tmp_path, counter):
    script = f"{counter.fetch} > count; pwd > where; echo changed > packed.txt"
    first = agent(tmp_path, "once", script, more="replicas: 2\nnetwork: false")
    supervisor.deploy(first)
    assert read(supervisor, "once", "where").strip() == supervisor.result("once", "folder")

    supervisor.act("once", "restart")
    supervisor.configure("once", {"replicas": "1"})
    supervisor.deploy(first)
    assert read(supervisor, "once", "packed.txt") == "changed\n"
    assert read(supervisor, "once", "count") == "1"

    supervisor.deploy(agent(tmp_path, "once", script, "2.0.0"))
    assert read(supervisor, "once", "count") == "2"
    supervisor.act("once", "rollback")
    assert (read(supervisor, "once", "count"), counter.count) == ("1", 2)

    folder = Path(supervisor.result("once", "folder"))
    assert supervisor.http.delete("/v1/agents/once").is_success
    wait_until(lambda: not folder.exists())


def test_a_failure_gives_its_cause_and_the_old_version_serves_on(supervisor, tmp_path):
    supervisor.deploy(agent(tmp_path, "failing", "echo 1 > made"))
    before = copies(supervisor)
    script = r"seq 100000; sleep 600 & printf 'no \033[31mluck' > /dev/stderr; exit 3"
    message = failure(supervisor.try_deploy(agent(tmp_path, "failing", script, "2.0.0")))
    assert "Its `setup` exited with code 3. Its last output:" in message
    assert "100000\nno \\x1b[31mluck" in message and len(message) < 5000
    assert read(supervisor, "failing", "made") == "1\n"
    assert set(copies(supervisor)) <= set(before) and not sleepers(supervisor)


def test_it_has_the_registries_and_no_secret(supervisor, tmp_path):
    script = "env > seen; cat ~/.npmrc >> seen; tr '\\0' '\\n' < /proc/$PPID/environ >> seen"
    supervisor.deploy(agent(tmp_path, "seen", script, more="secrets: [API_KEY]\nmodel: true"))
    seen = read(supervisor, "seen", "seen")
    assert "hunter2" not in seen
    assert {
        "UV_DEFAULT_INDEX=http://127.0.0.1:9/simple",
        "registry=http://127.0.0.1:9/npm/",
        "@acme:registry=http://127.0.0.1:9/acme/",
    } <= set(seen.splitlines())


def test_it_is_confined_to_its_copy(supervisor, tmp_path):
    (tmp_path / "outside").write_text("private")
    script = f"""
    cat {tmp_path}/outside 2>> refused || true
    cat {supervisor.data_dir}/admin-token 2>> refused || true
    touch ../code/planted 2>> refused || true
    touch ../setup.json 2>> refused || true
    """
    supervisor.deploy(agent(tmp_path, "confined", script))
    assert read(supervisor, "confined", "refused").count("Permission denied") == 4


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("exec python -c 'b\"x\" * 2**29'", "memory limit of 128MB. Raise --build-memory"),
        ("touch $(seq 60)", "or 50 files in the package's folder"),
        ("no-such-tool", "on its PATH. Its last output:\n./setup.sh:"),
    ],
)
def test_it_is_bounded(supervisor, tmp_path, script, said):
    assert said in failure(supervisor.try_deploy(agent(tmp_path, "bounded", script)))


def test_a_deploy_repairs_what_it_made(supervisor, tmp_path, counter):
    source = agent(tmp_path, "damaged", f"mkdir -p a/b; {counter.fetch} > a/b/count")
    supervisor.deploy(source)
    Path(supervisor.result("damaged", "folder"), "a/b/count").write_text("")
    supervisor.deploy(source)
    assert read(supervisor, "damaged", "a/b/count") == "2"
    shutil.rmtree(supervisor.result("damaged", "folder"))
    supervisor.act("damaged", "restart")
    assert read(supervisor, "damaged", "a/b/count") == "3"


@pytest.mark.heavy
def test_the_project_s_programs_are_on_its_path(tmp_path):
    script = "cowsay -t moo > made; python -c 'import cowsay'"
    with Supervisor(tmp_path / "par") as supervisor:
        supervisor.deploy(agent(tmp_path, "cow", script, more="dependencies: [cowsay==6.1]"))
        assert "| moo |" in read(supervisor, "cow", "made")


@pytest.mark.heavy
def test_it_is_stopped_at_the_timeout(tmp_path):
    with Supervisor(tmp_path / "par", "--build-timeout", "1s") as supervisor:
        reply = supervisor.try_deploy(agent(tmp_path, "slow", "setsid sleep 600 & yes"))
        assert "took longer than 1s, the --build-timeout" in failure(reply)
        assert not sleepers(supervisor) and not copies(supervisor)


@pytest.mark.heavy
def test_sigkill_halfway_then_a_restart_then_a_restore(tmp_path, counter):
    script = f'{counter.fetch} >> count; [ "$(cat count)" != 2 ] || sleep 600; pwd > where'
    second = agent(tmp_path, "killed", script, "2.0.0")
    with Supervisor(tmp_path / "par") as supervisor, ThreadPoolExecutor() as pool:
        supervisor.deploy(agent(tmp_path, "killed", script))
        pool.submit(supervisor.try_deploy, second)
        wait_until(lambda: sleepers(supervisor))
        supervisor.restart(signal.SIGKILL)
        assert not sleepers(supervisor)
        assert read(supervisor, "killed", "count") == "1"
        supervisor.deploy(second)
        assert read(supervisor, "killed", "count") == "3"
        assert len(copies(supervisor)) == 2
        assert "are whole" in supervisor.cli("doctor").stdout
        assert supervisor.cli("backup", tmp_path / "backup.tgz").returncode == 0

    restored = Supervisor(tmp_path / "restored")
    assert restored.cli("restore", tmp_path / "backup.tgz").returncode == 0
    with restored:
        assert read(restored, "killed", "count") == "4"
        assert read(restored, "killed", "where").startswith(str(restored.data_dir))


@pytest.mark.heavy
def test_an_ordinary_user_runs_it_too_even_on_linux_5_15(tmp_path):
    with tempfile.TemporaryDirectory() as home:
        command = [str(BIN / "par-supervisor")]
        if os.getuid() == 0:
            os.chown(home, as_nobody.NOBODY, as_nobody.NOBODY)
            command = [sys.executable, as_nobody.__file__, *command]
        old_kernel = {"PAR_DISABLE_KERNEL_FEATURES": "landlock>1"}
        with Supervisor(home, command=command, env=old_kernel) as supervisor:
            script = """
            mkdir -p ~/cache/bin staged; echo 'echo made' > ~/tool; chmod +x ~/tool
            ln ~/tool ~/cache/bin/tool
            python -c 'import os; os.rename(os.path.expanduser("~/cache/bin"), "staged/bin")'
            staged/bin/tool > made
            """
            supervisor.deploy(agent(tmp_path, "plain", script))
            assert read(supervisor, "plain", "made") == "made\n"
            locked = agent(tmp_path, "plain", "mkdir -p a/b; chmod 0 a", "2.0.0")
            assert "left a, which can't be read" in failure(supervisor.try_deploy(locked))
            assert len(copies(supervisor)) == 1
