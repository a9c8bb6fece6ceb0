"""A new kind of worker is one small class."""

import sys

import pytest

from tests.support.supervisor import Supervisor, write_agent

SERVE_WITH_A_NEW_KIND = """
from par_supervisor.__main__ import main
from par_supervisor.assembly import SPAWNERS
from par_supervisor.workers.spawner import Spawner, connected_child, worker_command
from par_supervisor.workers.variables import base_variables

class NiceSpawner(Spawner):
    async def spawn(self, revision, environment):
        if revision.manifest.name == "modest":
            return await connected_child(self.start)

    async def start(self, link, output):
        command = ["nice", "-n", "19", *worker_command("boot", link)]
        return self.reaper.spawn(command, base_variables(), output=output, keep=[link])

SPAWNERS.insert(0, NiceSpawner)
main()
"""
MANIFEST = "name: %s\nversion: 1.0.0\nexports: [{name: go, handler: 'main:go'}]"
MAIN = "import os\ndef go(): return os.getpriority(os.PRIO_PROCESS, 0)"


@pytest.mark.heavy
def test_a_new_spawner_runs_the_agents_that_it_picks_and_no_others(tmp_path):
    with Supervisor(tmp_path, command=[sys.executable, "-c", SERVE_WITH_A_NEW_KIND]) as sup:
        for name in ("modest", "usual"):
            sup.deploy(write_agent(tmp_path / name, MANIFEST % name, MAIN))
        assert sup.result("usual", "go") < sup.result("modest", "go") == 19
        assert sup.act("modest", "stop")["draining"] == []
