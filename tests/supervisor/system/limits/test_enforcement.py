"""Each scenario under cgroups, and under the watchdog and throttle."""

import asyncio
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from apkg_tools.manifest import Resources
from par_supervisor.system.limits import Limiter, group
from par_supervisor.system.limits.discovery import usable_hierarchies
from tests.supervisor.system.limits import scenarios
from tests.supervisor.system.limits.scenarios import SCENARIOS, until
from tests.worker.sandbox.scene import USERS

CGROUPS = {"memory": "cgroup", "cpu": "cgroup", "processes": "cgroup"}
FALLBACKS = {"memory": "watchdog", "cpu": "throttle", "processes": "watchdog"}
# A child of pytest never has its v2 cgroup to itself, so it can divide only the top one.
needs_cgroups = pytest.mark.skipif(
    not any(h.version == 1 or not (h.own / "cgroup.type").exists() for h in usable_hierarchies()),
    reason="This user may not make cgroups here.",
)


@functools.cache
def results(user, disabled, platform="linux", *names):
    output = subprocess.check_output(
        [sys.executable, "-m", scenarios.__name__, user, platform, *names],
        env=os.environ | {"PAR_DISABLE_KERNEL_FEATURES": disabled},
        cwd=Path(__file__).parents[4],
    )
    return json.loads(output)


def check(result, mechanisms):
    assert not isinstance(result, str), result
    assert result == mechanisms


@needs_cgroups
@pytest.mark.parametrize("name", SCENARIOS)
def test_under_cgroups(name):
    check(results(USERS[0], "")[name], CGROUPS)


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize(
    "user", [USERS[-1], *(pytest.param(user, marks=pytest.mark.heavy) for user in USERS[:-1])]
)
def test_without_cgroups(name, user):
    # Nobody is refused cgroups by the kernel itself.
    check(results(user, "" if user == "nobody" else "cgroups")[name], FALLBACKS)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "name", [name for name in SCENARIOS if name.startswith(("a_memory", "a_fork", "spinners"))]
)
def test_without_marks_as_on_macos(name):
    check(results(USERS[-1], "cgroups", "darwin", name)[name], FALLBACKS)


@pytest.fixture
def start():
    """Start a shell command in a group, as a worker would."""
    started = []

    def start(group, command):
        joins = "".join(f"echo 0 > {file}; " for file in group.join_files)
        script = f"{joins}ulimit -x {group.mark}; echo; {command}"
        started.append(subprocess.Popen(["bash", "-c", script], stdout=subprocess.PIPE))
        started[-1].stdout.readline()
        group.watch(started[-1].pid)
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@needs_cgroups
async def test_what_a_killed_run_left_is_removed_and_another_label_is_not(start):
    killed, other = Limiter(f"test-{os.getpid()}"), Limiter(f"test-{os.getpid()}-other")
    try:
        group = killed.add(os.getpid() * 10, Resources())
        leftover = start(group, "exec sleep 60")
        bystander = start(other.add(os.getpid() * 10 + 1, Resources()), "exec sleep 60")
        await Limiter(f"test-{os.getpid()}").close()
        assert (leftover.wait(30), bystander.poll()) == (-9, None)
        assert not any(Path(file).parents[1].exists() for file in group.join_files)
    finally:
        await killed.close()
        await other.close()


async def test_the_throttle_spares_a_start_and_leaves_nothing_stopped(start, monkeypatch):
    monkeypatch.setenv("PAR_DISABLE_KERNEL_FEATURES", "cgroups")
    limiter = Limiter("test")
    monkeypatch.setattr(group, "STARTUP_SECONDS", 600)
    others = asyncio.all_tasks()
    limiter.start()
    try:
        starting = limiter.add(os.getpid() * 10, Resources(cpu=0.01))
        spinner = psutil.Process(start(starting, "while :; do :; done").pid)
        await until(lambda: starting.cpu_seconds() > 0.5)  # 50 s at its own share
        starting.end_startup()
        await until(lambda: spinner.status() == psutil.STATUS_STOPPED)
        loops = asyncio.all_tasks() - others
        for task in loops:
            task.cancel()
        await asyncio.wait(loops)
        assert spinner.status() == psutil.STATUS_RUNNING
    finally:
        await limiter.close()


async def test_bad_labels_and_repeated_marks_are_refused():
    with pytest.raises(ValueError, match="can't name a cgroup"):
        Limiter("../x")
    limiter = Limiter(f"test-{os.getpid()}")
    limiter.add(os.getpid() * 10, Resources())
    with pytest.raises(ValueError, match="in use"):
        limiter.add(os.getpid() * 10, Resources())
    await limiter.close()
