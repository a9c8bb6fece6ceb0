"""What PAR does on NFS, tried on a local disk with PAR_NETWORK_DISK."""

import io
import signal
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from par_supervisor.core.data_folder import DataFolder, on_network_disk
from par_supervisor.features.backup.restore import restore
from tests.support.supervisor import Supervisor, wait_until, write_agent

ON = {"PAR_NETWORK_DISK": "true"}
MANIFEST = "name: where\nversion: 1.0.0\nexports: [{name: temp, handler: 'main:temp'}]"
MAIN = "import tempfile\ndef temp() -> str:\n    return tempfile.mkdtemp()"


def test_the_nearest_mount_decides(tmp_path, monkeypatch):
    kinds = {"/": "ext4", f"{tmp_path}/efs": "nfs4", f"{tmp_path}/efs/fast": "xfs"}
    mounts = [SimpleNamespace(mountpoint=path, fstype=kind) for path, kind in kinds.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.delenv("PAR_NETWORK_DISK", raising=False)
    found = {name: on_network_disk(tmp_path / name) for name in ("efs/a", "efs2", "efs/fast/a")}
    assert found == {"efs/a": True, "efs2": False, "efs/fast/a": False}


@pytest.mark.deploy
def test_the_database_has_no_shared_memory_and_admits_no_other_process(tmp_path):
    with Supervisor(tmp_path, env=ON) as sup:
        sup.deploy(write_agent(tmp_path / "where", MANIFEST, MAIN))
        assert not sup.result("where", "temp").startswith(str(sup.data_dir))
        run = sup.http.post("/v1/runs", json={"agent": "where", "export": "temp"}).json()["id"]
        wait_until(lambda: sup.http.get(f"/v1/runs/{run}").json()["state"] == "succeeded")
        # Closing a second connection must not drop the process's lock.
        restore(io.BytesIO(sup.http.post("/v1/backup").content), DataFolder(tmp_path / "copy"))

        assert not (sup.data_dir / "par.db-shm").exists()
        other = closing(sqlite3.connect(sup.data_dir / "par.db", timeout=0))
        with other as db, pytest.raises(sqlite3.OperationalError, match="locked"):
            db.execute("SELECT * FROM agents")

        sup.restart(signal.SIGKILL)
        assert sup.http.get(f"/v1/runs/{run}").json()["state"] == "succeeded"
        assert sup.call("where", "temp").status_code == 200


@pytest.mark.deploy
def test_a_second_supervisor_waits_its_turn_and_exits_if_its_lock_is_lost(tmp_path):
    with Supervisor(tmp_path / "old", env=ON) as old:
        old.deploy(write_agent(tmp_path / "where", MANIFEST, MAIN))
        new = Supervisor(tmp_path / "new", env=ON | {"PAR_DATA_DIR": str(old.data_dir)})
        try:
            new.launch()
            wait_until(lambda: "Waiting" in new.output())
            assert new.stop() == 0
            new.launch()
            wait_until(lambda: new.output().count("Waiting") == 2)
            assert old.call("where", "temp").status_code == 200

            old.stop()
            wait_until(lambda: "PAR is ready" in new.output(), message=new.output)
            assert new.call("where", "temp").status_code == 200

            (old.data_dir / "lock").unlink()
            assert new.process.wait(30) == 1
            assert "is lost" in new.output()
        finally:
            new.__exit__()
            DataFolder(old.data_dir).clean_up()
