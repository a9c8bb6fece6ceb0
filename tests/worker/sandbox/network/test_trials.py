"""Every network claim of docs/isolation.md, for each user, Landlock ABI and kind of host."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.supervisor import BIN
from tests.worker.sandbox.network import listening, reaching, real_programs
from tests.worker.sandbox.network.world import outcomes
from tests.worker.sandbox.scene import USERS

pytestmark = pytest.mark.heavy  # They need `ip`, and the right to make namespaces.
KERNELS = ["", *(f"landlock>{abi}" for abi in range(1, 10))]
CASES = [
    *((user, kernel, False) for user in USERS for kernel in KERNELS),
    *((user, kernel, True) for user in USERS for kernel in ("", "landlock>1")),
]


@pytest.mark.parametrize("module", [reaching, listening], ids=["reaching", "listening"])
@pytest.mark.parametrize(("user", "kernel", "container"), CASES)
def test_every_trial_passes(module, user, kernel, container):
    check(outcomes(module, user, kernel, container))


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """A folder with each program, built or installed."""
    folder, tools = tmp_path_factory.mktemp("programs"), tmp_path_factory.mktemp("tools")
    shutil.copytree(Path(__file__).with_name("programs"), folder, dirs_exist_ok=True)
    shutil.copy(shutil.which("node"), folder)
    conda = ("--quiet", "--yes", "--override-channels", "--channel", "conda-forge")
    variables = os.environ | {"GOCACHE": f"{tools}/cache", "CGO_ENABLED": "0"}
    for command in (
        ["musl-gcc", "-static", "-o", "musl", "reach.c"],
        [BIN / "uv", "pip", "install", "--python", sys.executable, "--target=.", "-r", "pins.txt"],
        ["micromamba", "create", *conda, "--prefix", tools / "go", "--file", "conda-pins.txt"],
        [tools / "go/bin/go", "build", "-o", "go", "reach.go"],
    ):
        subprocess.run(command, cwd=folder, env=variables, check=True)
    return folder


@pytest.mark.timeout(600)  # Its fixture installs Go, and builds with an empty cache.
@pytest.mark.parametrize(("kernel", "container"), [("", False), ("landlock>1", True)])
def test_real_programs_work(programs, kernel, container):
    check(outcomes(real_programs, USERS[0], kernel, container, programs))


def check(results):
    failed = [f"{name}: {outcome}" for name, outcome in results.items() if outcome != "ok"]
    assert results and not failed, "\n".join(failed)
