"""Whole programs under the rlimits and the sandbox together."""

import contextlib
import os
import subprocess
import sys

import pytest

from par_worker.sandbox.broker import Broker

MB = 1 << 20
PRELUDE = """
import os, resource, subprocess, sys
from par_worker.sandbox import Policy, confine, deny_sockets, library_paths
from par_worker.sandbox.rlimits import apply_rlimits, data_backstop
apply_rlimits(*{limits})
confine(Policy(library_paths(), ["."], network=False, broker={broker!r}))
deny_sockets()
"""


@pytest.fixture
def confined(tmp_path, tmp_path_factory):
    def run(code, limits=(512 * MB, 4096, None), brokered=True):
        prelude = PRELUDE.format(limits=limits, broker=broker.path if brokered else None)
        finished = subprocess.run(
            [sys.executable, "-c", prelude + code],
            cwd=tmp_path,
            env={"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "PATH": os.defpath},
            capture_output=True,
            text=True,
        )
        return finished.stderr.strip().splitlines()[-1] if finished.returncode else finished.stdout

    with contextlib.closing(Broker(str(tmp_path_factory.mktemp("b") / "socket"))) as broker:
        yield run


@pytest.mark.parametrize("memory", [64 * MB, 512 * MB])
def test_grpc_and_numpy_with_32_threads_fit_under_the_backstop(confined, memory):
    code = """
import concurrent.futures, threading, grpc, numpy
server = grpc.server(concurrent.futures.ThreadPoolExecutor())
server.add_insecure_port("unix:socket")
server.start()
together = threading.Barrier(32)
def multiply(_):
    together.wait(60)
    return (numpy.ones((200, 200)) @ numpy.ones((200, 200)))[0, 0]
print(sum(concurrent.futures.ThreadPoolExecutor(32).map(multiply, range(32))))
"""
    assert confined(code, (memory, 4096, None)) == "6400.0\n"


def test_each_rlimit_binds(confined):
    limits = (64 * MB, 32, 1000)
    assert "Too many open files" in confined("[open('f', 'w') for _ in range(32)]", limits)
    assert "File too large" in confined(
        "f = open('f', 'w'); f.write('x' * 1001); f.close()", limits
    )
    reserve = "import mmap; mmap.mmap(-1, data_backstop(64 << 20), mmap.MAP_PRIVATE | 0x4000)"
    assert "Cannot allocate" in confined(reserve, limits)
    assert confined(reserve, (1024 * MB, 32, None)) == ""
    assert confined("print(resource.getrlimit(resource.RLIMIT_CORE))") == "(0, 0)\n"


def test_a_limit_past_the_hard_one_is_clamped(confined):
    code = "apply_rlimits(1 << 70, 99, 1 << 70); print(resource.getrlimit(resource.RLIMIT_NOFILE))"
    assert confined(code, (64 * MB, 32, None)) == "(32, 32)\n"


def test_a_new_interpreter_finds_par(confined):
    assert (
        confined("subprocess.check_call([sys.executable, '-c', 'import par_worker.sandbox'])") == ""
    )


@pytest.mark.heavy
@pytest.mark.parametrize("brokered", [True, False])
def test_pytest_mypy_and_matplotlib_work(confined, tmp_path, brokered):
    (tmp_path / "test_it.py").write_text("def test_it(tmp_path: object) -> None:\n    assert 1\n")
    code = """
for tool in ("pytest", "mypy"):
    subprocess.check_call([sys.executable, "-m", tool, "test_it.py"])
from matplotlib import pyplot
pyplot.plot([1, 2])
pyplot.savefig("plot.png")
"""
    output = confined(code, brokered=brokered)
    assert "1 passed" in output
    assert "Success: no issues" in output
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
