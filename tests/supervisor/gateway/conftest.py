import shutil
from pathlib import Path

import pytest

from tests.support.supervisor import REPO, Supervisor

AGENTS = Path(__file__).with_name("fixtures")


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    shutil.copytree(AGENTS, folder / "agents")
    shutil.copytree(REPO / "examples/hello", folder / "agents/hello")
    with Supervisor(folder, "--packages", folder / "agents", "--max-body", "8MB") as supervisor:
        yield supervisor
        assert "Traceback" not in supervisor.output()
