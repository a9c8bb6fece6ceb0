import subprocess
import sys
from pathlib import Path

import pytest

from par_worker.sandbox import Support, library_paths, support


def python(code):
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.parametrize(
    ("abi", "seccomp", "lost"),
    [
        (11, True, []),
        (9, True, []),
        (8, True, ["any Unix socket"]),
        (5, True, ["abstract", "any Unix socket"]),
        (3, True, ["reconnect", "abstract", "any Unix socket"]),
        (0, True, ["Landlock is not"]),
        (11, False, ["seccomp is not"]),
    ],
)
def test_missing_says_what_is_lost_without_a_broker(abi, seccomp, lost, monkeypatch):
    monkeypatch.setenv("PAR_DISABLE_KERNEL_FEATURES", "broker")
    for words, sentence in zip(lost, Support(abi, seccomp).missing, strict=True):
        assert words in sentence


@pytest.mark.parametrize("abi", range(1, 10))
def test_with_a_broker_nothing_is_missing_from_the_first_landlock_on(abi):
    assert Support(abi, True).missing == []


def test_a_listener_that_is_taken_is_noticed():
    printed = python(
        "from par_worker import sandbox; from par_worker.sandbox import seccomp\n"
        "seccomp.forbid_new_privileges()\n"
        "seccomp.load(seccomp.compile_filter([]), seccomp.NEW_LISTENER)\n"
        "print(sandbox.network_gap(), sandbox.private_port_gap(), sandbox.Support(8, True).missing)"
    )
    assert printed.count("one listener") == 3


def test_features_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("PAR_DISABLE_KERNEL_FEATURES", "landlock>1, cgroups")
    assert support() == Support(1, True)
    monkeypatch.setenv("PAR_DISABLE_KERNEL_FEATURES", "landlock,seccomp")
    assert support() == Support(0, False)
    monkeypatch.setenv("PAR_DISABLE_KERNEL_FEATURES", "landlok")
    with pytest.raises(ValueError, match="unknown feature 'landlok'"):
        support()


def test_library_paths_hold_the_runtime_and_nothing_private():
    def granted(path):
        return any(Path(path).resolve().is_relative_to(top) for top in library_paths())

    checkout = Path(__file__).parents[3]
    assert all(map(granted, [sys.executable, pytest.__file__, checkout / "par_worker/sandbox"]))
    private = ["/etc/shadow", "/etc/ssl/private", "/etc/ssh", "/usr/src/app", "/usr/local/etc"]
    assert not any(map(granted, [*private, Path.home() / ".ssh", checkout / "pyproject.toml"]))


def test_it_imports_only_the_standard_library():
    loaded = python(
        "import sys; before = set(sys.modules)\n"
        "import par_worker.sandbox.rlimits, par_worker.sandbox.marks\n"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    assert set(loaded.split()) - sys.stdlib_module_names == {"par_worker"}


def test_off_linux_it_confines_nothing_and_says_so(tmp_path):
    python(f"""
import ctypes, os, resource, socket, sys, sysconfig
sysconfig.get_paths()
sys.platform = "darwin"
del resource.prlimit, os.O_PATH, os.eventfd
from par_worker import sandbox
from par_worker.sandbox import broker, marks, rlimits
sandbox.prepare()
broker.Broker("/absent/socket").close()
marks.set_mark(7)
rlimits.apply_rlimits(1 << 29, 256, None)
sandbox.confine(sandbox.Policy([], [], network=False, broker="/absent/socket"))
sandbox.deny_sockets()
marks.kill_marked(lambda mark: mark == 7)
assert marks.read_mark(os.getpid()) is None and not any(marks.marked_processes())
assert len(sandbox.support().missing) == 2
open("{tmp_path}/file", "w"), socket.socket()
""")
