"""A deploy refuses a misspelt restriction, and a package stored with one keeps working."""

import shutil
import sys

import pytest

from tests.supervisor.agents.scene import Probe, write_probe
from tests.support.supervisor import Supervisor, package_bytes

pytestmark = pytest.mark.heavy

# As an earlier release was: no key counts as a restriction.
LENIENT = (
    "from apkg_tools.manifest.keys import RESTRICTING_KEYS; RESTRICTING_KEYS.clear();"
    "from par_supervisor.cli import main; main()"
)


def test_a_new_package_is_refused(tmp_path):
    with Supervisor(tmp_path) as sup:
        folder = write_probe(tmp_path / "typo", "typo", netwrok=False)
        reply = sup.try_deploy(folder)
        assert reply.status_code == 422
        assert "Did you mean `network`?" in reply.json()["error"]["message"]
        refused = sup.cli("deploy", folder)
        assert refused.returncode == 1 and "unrestricted" in refused.stderr
        assert sup.http.get("/v1/agents/typo").status_code == 404


@pytest.mark.parametrize("packed", [False, True])
def test_a_stored_one_is_offered_again_restores_and_rolls_back(tmp_path, packed):
    watched = tmp_path / "watched"
    write_probe(watched / "older", "typo", "1")
    newer = write_probe((tmp_path if packed else watched) / "newer", "typo", "2", netwrok=False)
    if packed:
        (watched / "newer.apkg").write_bytes(package_bytes(newer))
    earlier = [sys.executable, "-c", LENIENT]
    with Supervisor(tmp_path / "first", "--packages", watched, command=earlier) as sup:
        sup.command = [sys.executable, "-m", "par_supervisor"]
        sup.restart()
        assert sup.wait_for_state("typo", "running")["version"] == "2"
        assert "Skipped" not in sup.output()
        Probe(sup, "typo").deploy("3")
        assert sup.cli("backup", tmp_path / "backup.tgz").returncode == 0
    restored = Supervisor(tmp_path / "second")
    assert restored.cli("restore", tmp_path / "backup.tgz").returncode == 0
    with restored:
        assert restored.act("typo", "rollback")["version"] == "2"
        assert restored.call("typo", "who").status_code == 200


def test_a_stored_one_whose_files_were_lost_can_be_deployed_again(tmp_path):
    folder = write_probe(tmp_path / "typo", "typo", netwrok=False)
    with Supervisor(tmp_path, command=[sys.executable, "-c", LENIENT]) as sup:
        sup.deploy(folder)
        sup.stop()
        shutil.rmtree(sup.data_dir / "packages")
        sup.command = [sys.executable, "-m", "par_supervisor"]
        sup.start()
        sup.deploy(folder)
        assert sup.call("typo", "who").status_code == 200
