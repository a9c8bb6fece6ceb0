"""A start removes the cgroups of supervisors that were killed, and no others."""

import os
import shutil
import signal

import pytest

from par_supervisor.core.data_folder import DataFolder
from par_supervisor.system.limits import Limiter
from par_supervisor.system.limits.discovery import usable_hierarchies
from tests.supervisor.agents.scene import Probe
from tests.supervisor.system.limits.test_enforcement import needs_cgroups
from tests.support.supervisor import Supervisor

pytestmark = needs_cgroups


def named(name):
    return [hierarchy.own / name for hierarchy in usable_hierarchies()]


@pytest.mark.heavy
@pytest.mark.parametrize("folder", ["same", "another", "deleted"])
def test_none_is_left_after_a_kill_and_a_start(tmp_path, folder):
    with Supervisor(tmp_path / "same") as killed:
        Probe(killed).deploy().result("spawn")
        branches = named(f"par-{DataFolder(killed.data_dir).identity():08x}")
        assert branches and all(any(branch.glob("worker-*")) for branch in branches)
        killed.stop(signal.SIGKILL)
    if folder == "deleted":
        shutil.rmtree(killed.data_dir)
    with Supervisor(tmp_path / folder):
        pass
    assert [branch for branch in branches if branch.exists()] == []


async def test_an_idle_supervisors_cgroups_and_a_strangers_stay():
    idle = Limiter(f"test-{os.getpid()}-idle")
    # Named as PAR names its own. An earlier release, which may be running, makes them like this.
    strangers = named(f"par-{os.getpid():08x}")
    try:
        for cgroup in strangers:
            cgroup.mkdir()
        await Limiter(f"test-{os.getpid()}").close()
        assert all(cgroup.exists() for cgroup in strangers + named(f"par-test-{os.getpid()}-idle"))
    finally:
        await idle.close()
        for cgroup in strangers:
            cgroup.rmdir()
