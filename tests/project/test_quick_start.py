"""The README's quick start, and the main job from an installed copy."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from tests.support.supervisor import BIN, REPO, PortBlock, Supervisor, clean_environment, wait_until

GREETING = '{"message":"Hello, Ada!"}'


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


@pytest.mark.timeout(900)
@pytest.mark.parametrize("fresh", [False, pytest.param(True, marks=pytest.mark.heavy)])
def test_the_quick_start(tmp_path, fresh):
    """Only the ports differ from the README. Unless fresh, this checkout's set-up is reused."""
    section = (REPO / "README.md").read_text().partition("## Quick start")[2].partition("\n## ")[0]
    first, second = re.findall(r"```sh needs=clone\n(.*?)```", section, re.DOTALL)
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
        script = second.replace(":8000", f":{ports.first}").replace(
            ":18000", f":{ports.first + 10000}"
        )
        shown = run(["bash", "-e", "-c", script], clone, env)
        assert shown.count(GREETING) == 2 and re.search(r"my-agent +0.1.0 +running", shown)
    finally:
        os.killpg(server.pid, signal.SIGINT)
        server.wait(60)
        wait_until(lambda: not (tmp_path / "par/endpoint.json").exists())
        ports.close()
    assert "Traceback" not in log.read_text()


@pytest.mark.heavy
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_does_the_main_job(tmp_path, source):
    env, uv = clean_environment(), BIN / "uv"
    clone = copy_of_checkout(tmp_path / "clone")
    if source == "wheel":
        run([uv, "build", "--python", BIN / "python", "--out-dir", tmp_path], clone, env)
        wanted = next(tmp_path.glob("*.whl"))
    else:
        commit = (
            "git init -q && git add -A && git -c user.name=t -c user.email=t@invalid commit -qm t"
        )
        run(commit, clone, env, shell=True)
        wanted = f"git+file://{clone}"
    run([uv, "venv", "--python", BIN / "python", "venv"], tmp_path, env)
    run([uv, "pip", "install", "--python", "venv", "-c", REPO / "pins.txt", wanted], tmp_path, env)
    shutil.rmtree(clone)
    installed = tmp_path / "venv/bin"
    tops = {path.name for path in tmp_path.glob("venv/lib/*/site-packages/*")}
    assert "par_supervisor" in tops and not tops & {"supervisor", "agents", "protos", "tests"}

    run([installed / "apkg", "init", "mine"], tmp_path, env)
    package = run([installed / "apkg", "build", "mine"], tmp_path, env).splitlines()[-1]
    command = [str(installed / "par-supervisor")]
    # python-exec installs its own libraries here, as it does for a user.
    bundled = "python-exec" if source == "wheel" else "chat"
    with Supervisor(tmp_path / "served", command=command, bundled=bundled) as sup:
        run([*command, "deploy", package], tmp_path, sup.env)
        assert "Hello, Ada!" in run(
            [*command, "call", "mine", "greet", '{"name": "Ada"}'], tmp_path, sup.env
        )
        if source == "wheel":
            code = {"code": "import pandas; int(pandas.Series([1, 2]).sum())"}
            assert sup.result("python-exec", "execute", code)["result"] == 3
