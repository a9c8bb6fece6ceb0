"""The README's quick start, in a clone and from an installed copy."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support import as_nobody
from tests.support.projects import python313
from tests.support.supervisor import BIN, REPO, PortBlock, Supervisor, clean_environment, wait_until

DASHBOARD = "par_supervisor/features/dashboard/static"
AS_A_USER = [sys.executable, as_nobody.__file__] if os.geteuid() == 0 else []


def run(command, folder, env, **options):
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_of_checkout(folder):
    """What a clone would hold if the working tree were committed."""
    listed = run(["git", "ls-files", "-z", "-co", "--exclude-standard"], REPO, None)
    for name in listed.split("\0"):
        if (REPO / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(REPO / name, folder / name)
    return folder


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def hand_to_user(*paths):
    for path in paths if AS_A_USER else ():
        os.chown(path, as_nobody.NOBODY, as_nobody.NOBODY, follow_symlinks=False)


def quick_start_blocks():
    section = (REPO / "README.md").read_text().partition("## Quick start")[2].partition("\n## ")[0]
    return re.findall(r"```sh needs=clone\n(.*?)```", section, re.DOTALL)


def follow_second_terminal(folder, env, port, prefix=()):
    script = "".join(quick_start_blocks()[1:])
    script = script.replace(":8000", f":{port}").replace(":18000", f":{port + 10000}")
    shown = run([*prefix, shutil.which("bash"), "-e", "-c", script], folder, env)
    assert '{"words":2}' in shown and shown.count('{"message":"Hello, Ada!"}') == 2
    assert re.search(r"my-agent +0.1.0 +running", shown)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("fresh", [False, pytest.param(True, marks=pytest.mark.heavy)])
def test_the_quick_start(tmp_path, fresh):
    """Only the ports differ from the README. Unless fresh, this checkout's set-up is reused."""
    first = quick_start_blocks()[0]
    clone, ports = copy_of_checkout(tmp_path / "clone"), PortBlock()
    env = {
        k: v for k, v in clean_environment().items() if not k.startswith(("MAKE", "VIRTUAL_ENV"))
    }
    env |= {"PAR_PORT": str(ports.first), "PAR_WORKER_PORT_BASE": str(ports.first + 1)}
    env |= {"XDG_DATA_HOME": str(tmp_path)}
    if not fresh:
        (clone / ".venv").symlink_to(BIN.parent)
        env["MAKEFLAGS"] = "INSTALLED="
    log = tmp_path / "serve.log"
    with open(log, "w") as output:
        server = subprocess.Popen(
            first.split(), cwd=clone, env=env, stdout=output, stderr=output, start_new_session=True
        )
    try:
        printed = wait_until(lambda: re.search(r"curl .*", log.read_text()), 600, log.read_text)
        assert run(printed[0], clone, env, shell=True) == '{"message":"Hello, world!"}'
        follow_second_terminal(clone, env, ports.first)
    finally:
        os.killpg(server.pid, signal.SIGINT)
        server.wait(60)
        wait_until(lambda: not (tmp_path / "par/endpoint.json").exists())
        ports.close()
    assert "Traceback" not in log.read_text()


def install_as_a_user(source, python, home):
    """Installs PAR in home/.venv, from a clone that is then deleted."""
    env, uv, venv = clean_environment(), BIN / "uv", home / ".venv"
    clone = copy_of_checkout(home / "clone")
    install = [uv, "pip", "install", "--python", venv, "-c", REPO / "pins.txt"]
    # The libraries come from the tests' cache, to save time. Their files are links into that
    # cache, so the user is given only the folders.
    run([uv, "venv", "--python", python, venv], home, env)
    run([*install, "-r", REPO / "pyproject.toml"], home, env)
    hand_to_user(*(folder for folder, _, _ in os.walk(home)), *clone.rglob("*"))
    if source == "wheel":
        run([uv, "build", "--python", BIN / "python", "--out-dir", home], clone, env)
        wanted = next(home.glob("*.whl"))
    else:
        commit = "git init -q; git add -A; git -c user.name=t -c user.email=t@invalid commit -qm t"
        run([*AS_A_USER, shutil.which("sh"), "-ec", f"cd clone; {commit}"], home, env)
        wanted = f"git+file://{clone}"
    run([*AS_A_USER, *install, wanted], home, env)
    (clone / "examples").rename(home / "examples")
    shutil.rmtree(clone)


@pytest.mark.heavy
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("source", "version"), [("wheel", "3.13"), ("git", "this Python")])
def test_the_quick_start_from_an_installed_copy_and_not_as_root(tmp_path, source, version):
    python = (python313() / "python3.13").resolve() if version == "3.13" else BIN / "python"
    install_as_a_user(source, python, tmp_path)
    (libraries,) = tmp_path.glob(".venv/lib/python*/site-packages")
    assert not {path.name for path in libraries.iterdir()} & {"supervisor", "agents", "tests"}
    assert files_in(libraries / DASHBOARD) == files_in(REPO / "supervisor" / DASHBOARD) != set()

    command = [*AS_A_USER, str(tmp_path / ".venv/bin/par-supervisor")]
    # python-exec installs its own libraries here, as it does for a user.
    bundled = "python-exec" if source == "wheel" else "chat"
    with Supervisor(tmp_path, command=command, bundled=bundled) as sup:
        assert (sup.data_dir / "par.db").stat().st_uid != 0
        follow_second_terminal(tmp_path, sup.env, sup.port, AS_A_USER)
        assert sup.http.get("/dashboard/main.js").is_success

        assert "Reloaded" in run([*command, "reload"], tmp_path, sup.env)
        # A worker that the new supervisor starts.
        run([*command, "restart", "my-agent"], tmp_path, sup.env)
        assert sup.result("my-agent", "greet", {"name": "Ada"}) == {"message": "Hello, Ada!"}
        if source == "wheel":
            code = {"code": "import pandas; int(pandas.Series([1, 2]).sum())"}
            assert sup.result("python-exec", "execute", code)["result"] == 3
    assert "Traceback" not in sup.output()
