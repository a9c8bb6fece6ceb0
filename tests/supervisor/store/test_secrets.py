"""Secrets are encrypted at rest, and no change of key or crash loses one."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing

import pytest

from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import CannotServe
from par_supervisor.store.database import open_database
from par_supervisor.store.migrations import MIGRATIONS
from par_supervisor.store.secrets import open_secrets, read_secrets
from par_supervisor.store.secrets_key import Keys
from tests.support import as_nobody
from tests.support.supervisor import BIN, Supervisor, clean_environment, write_agent

MARK = "plain-7f3a9c"
VALUE = f"{MARK} é\n'x"
KEY, OTHER_KEY = "a1" * 32, "b2" * 32
MANIFEST = """
name: keeper
version: 1.0.0
exports: [{name: variables, handler: main:variables}, {name: read, handler: main:read}]
"""
MAIN = """
import os

def variables() -> dict:
    return dict(os.environ)

def read(path: str) -> str:
    try:
        return open(path).read()
    except OSError as error:
        return type(error).__name__
"""
# Kills itself just before the statement that begins with its second argument.
KILLED_START = """
import os, sys
from pathlib import Path
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.store.database import open_database
from par_supervisor.store.secrets import open_secrets
from par_supervisor.store.secrets_key import Keys

data = DataFolder(Path(sys.argv[1]))
db = open_database(data.database)
db.set_trace_callback(lambda sql: sql.startswith(sys.argv[2]) and os.kill(os.getpid(), 9))
open_secrets(db, data, Keys.read(data, None))
"""


@pytest.fixture(autouse=True)
def no_key_given(monkeypatch):
    monkeypatch.delenv("PAR_SECRETS_KEY", raising=False)


def holding(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


@pytest.fixture
def old(tmp_path):
    """A data folder from before keys, left by a kill: with moved, replaced and deleted values."""
    (tmp_path / "live").mkdir()
    with closing(sqlite3.connect(tmp_path / "live/par.db", isolation_level=None)) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON; PRAGMA synchronous = OFF;"
            f"{';'.join(MIGRATIONS[:4])}; PRAGMA user_version = 4"
        )
        for n in range(600):
            value = f"{MARK}-{n}" * (1000 if n % 97 == 0 else 1 + n % 7)
            db.execute("REPLACE INTO secrets VALUES ('a', ?, ?)", (f"K{n * 7 % 200}", value))
            if n == 400:
                db.execute("DELETE FROM secrets WHERE rowid % 3 = 0")
                db.execute("PRAGMA wal_checkpoint")
        data = DataFolder(shutil.copytree(tmp_path / "live", tmp_path / "data"))
        data.expected = sorted(db.execute("SELECT * FROM secrets"))
    assert sorted(holding(data.root, MARK)) == ["par.db", "par.db-wal"]
    return data


def start(data, key_file=None):
    """The secrets after a start, which must have left no plain text even while it runs."""
    keys = Keys.read(data, key_file)
    with closing(open_database(data.database)) as db:
        key = open_secrets(db, data, keys)
        assert holding(data.root, MARK) == []
        return sorted(read_secrets(db, data, Keys([key], None)))


def test_existing_secrets_are_encrypted_and_leave_no_trace(old):
    assert start(old) == start(old) == old.expected
    assert old.secrets_key.stat().st_mode & 0o777 == 0o600
    with closing(open_database(old.database)) as db:
        query = "SELECT count(*) FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'secrets'"
        assert db.execute(query).fetchone() == (3,)


@pytest.mark.parametrize(
    ("statement", "change_of_key"),
    [
        ("INSERT INTO secrets VALUES ('a', 'K150'", False),
        ("PRAGMA wal_checkpoint", False),
        pytest.param("BEGIN", False, marks=pytest.mark.heavy),
        pytest.param("COMMIT", True, marks=pytest.mark.heavy),
        pytest.param("UPDATE secrets_key", True, marks=pytest.mark.heavy),
    ],
)
def test_a_kill_halfway_loses_nothing(old, statement, change_of_key, monkeypatch):
    given = {"PAR_SECRETS_KEY": KEY} if change_of_key else {}
    if change_of_key:
        start(old)
    command = [sys.executable, "-c", KILLED_START, old.root, statement]
    assert subprocess.run(command, env=clean_environment() | given).returncode == -signal.SIGKILL
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    assert start(old) == old.expected
    assert old.secrets_key.exists() != change_of_key


def test_the_key_can_be_changed_and_a_wrong_one_is_refused(old, monkeypatch):
    def start_with(key):
        monkeypatch.setenv("PAR_SECRETS_KEY", key)
        return start(old)

    start(old)
    assert start_with(KEY) == old.expected and not old.secrets_key.exists()
    for wrong, cause in (("", "there is no key"), (OTHER_KEY, "is not the one")):
        with pytest.raises(CannotServe, match=f"{cause}.*PAR_SECRETS_KEY.*secret reset"):
            start_with(wrong)
    assert not old.secrets_key.exists()
    assert start_with(f"{OTHER_KEY},{KEY}") == start_with(OTHER_KEY) == old.expected


@pytest.mark.parametrize("written", [f"\ufeff{KEY}\r\n", f"\n {KEY} \n{OTHER_KEY}\n\n"])
def test_a_key_file_reads_like_the_variable(old, tmp_path, monkeypatch, written):
    monkeypatch.setenv("PAR_SECRETS_KEY", KEY)
    start(old)
    (tmp_path / "key").write_bytes(written.encode())
    assert start(old, tmp_path / "key") == old.expected


@pytest.mark.parametrize(
    "content", [b"", b"hunter2", KEY.encode("utf-16"), b"\xff" * 32, b"a" * 9999]
)
def test_a_file_that_is_no_key_is_refused(old, tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(CannotServe, match="openssl rand"):
        start(old, tmp_path / "key")


def test_naming_the_data_folders_own_key_keeps_it(old, tmp_path):
    start(old)
    (tmp_path / "link").symlink_to(old.secrets_key)
    assert start(old, tmp_path / "link") == start(old) == old.expected


def test_giving_the_data_folders_own_key_keeps_its_file(old, monkeypatch, caplog):
    """As with PAR_SECRETS_KEY=$(cat secrets.key), where that file is the only copy."""
    start(old)
    monkeypatch.setenv("PAR_SECRETS_KEY", old.secrets_key.read_text())
    assert start(old) == old.expected
    assert "backups include it" in caplog.text
    assert start(old) == old.expected  # A start takes the variable out of the environment.


def test_a_value_moved_to_another_agent_does_not_decrypt(old):
    start(old)
    with closing(open_database(old.database)) as db:
        db.execute("INSERT INTO secrets SELECT 'b', key, value FROM secrets LIMIT 1")
    assert [value for agent, _, value in start(old) if agent == "b"] == [None]


def deploy_keeper(sup):
    assert sup.http.put("/v1/agents/keeper/secrets/API_KEY", json={"value": VALUE}).is_success
    sup.deploy(write_agent(sup.folder / "keeper", MANIFEST, MAIN))


def doctor(sup, **options):
    report = sup.cli("doctor", "--json", **options)
    (found,) = [
        each for each in json.loads(report.stdout)["findings"] if each["topic"] == "secrets"
    ]
    return report.returncode, found["ok"], found["detail"]


def refusal(sup):
    sup.launch()
    assert sup.process.wait(60) == 1
    assert "Traceback" not in sup.output()
    return sup.output()


@pytest.mark.heavy
def test_with_no_key_given_a_backup_restores_whole_elsewhere(tmp_path):
    options = {}
    if os.geteuid() == 0:  # The first machine's user is an ordinary one.
        (tmp_path / "first").mkdir()
        os.chown(tmp_path / "first", as_nobody.NOBODY, as_nobody.NOBODY)
        options["command"] = [sys.executable, as_nobody.__file__, str(BIN / "par-supervisor")]
    with Supervisor(tmp_path / "first", **options) as sup:
        deploy_keeper(sup)
        assert holding(sup.data_dir, MARK) == []
        key_file = sup.data_dir / "secrets.key"
        assert sup.result("keeper", "read", {"path": str(key_file)}) == "PermissionError"
        assert doctor(sup)[:2] == (0, True)
        key_file.unlink()  # The supervisor still has it, and no backup may go without.
        assert sup.cli("backup", tmp_path / "backup.tgz").returncode == 0
    shutil.rmtree(sup.folder)
    second = Supervisor(tmp_path / "second")
    restored = second.cli("restore", tmp_path / "backup.tgz")
    assert restored.returncode == 0 and "PAR_SECRETS_KEY" not in restored.stderr
    with second:
        assert second.result("keeper", "variables")["API_KEY"] == VALUE


@pytest.mark.heavy
def test_a_given_key_reaches_no_agent_file_or_backup(tmp_path):
    flags = ("--pass-env", "PAR_SECRETS_KEY")
    with Supervisor(tmp_path / "first", *flags, env={"PAR_SECRETS_KEY": KEY}) as sup:
        deploy_keeper(sup)
        sup.configure("keeper", {"environment.ASKED": "${PAR_SECRETS_KEY:-none}"})
        assert KEY not in json.dumps(sup.result("keeper", "variables"))
        for process in ("self", sup.process.pid):
            assert KEY not in sup.result("keeper", "read", {"path": f"/proc/{process}/environ"})
        assert doctor(sup, env={"PAR_SECRETS_KEY": ""})[:2] == (0, False)
        assert sup.cli("secret", "reset", "--yes").returncode == 1
        assert sup.cli("backup", tmp_path / "backup.tgz").returncode == 0
        assert holding(sup.folder, KEY) == []
    with tarfile.open(tmp_path / "backup.tgz") as backup:
        content = b"".join(backup.extractfile(each).read() for each in backup if each.isreg())
    assert KEY.encode() not in content and MARK.encode() not in content

    second = Supervisor(tmp_path / "second")
    restored = second.cli("restore", tmp_path / "backup.tgz")
    assert restored.returncode == 0 and "PAR_SECRETS_KEY" in restored.stderr
    assert "Give their key in PAR_SECRETS_KEY" in refusal(second)
    assert doctor(second)[:2] == (1, False)
    key_file = tmp_path / "etc/key"
    key_file.parent.mkdir()
    key_file.write_text(KEY)
    second.env["PAR_SECRETS_KEY_FILE"] = str(key_file)
    assert doctor(second)[:2] == (0, True)
    with second:
        assert second.result("keeper", "variables")["API_KEY"] == VALUE
        assert second.result("keeper", "read", {"path": str(key_file)}) == "PermissionError"
        mount = {"mounts.etc": str(key_file.parent)}
        refused = second.http.patch("/v1/agents/keeper/config", json=mount)
        assert refused.status_code == 422 and "no agent may reach" in refused.text

        second.stop()
        del second.env["PAR_SECRETS_KEY_FILE"]
        assert second.cli("secret", "reset", input="n\n").returncode == 1
        assert "secret set keeper API_KEY" in second.cli("secret", "reset", input="y\n").stdout
        second.start()
        assert "API_KEY" not in second.result("keeper", "variables")


@pytest.mark.heavy
def test_a_key_file_that_agents_could_read_is_refused(tmp_path):
    sup = Supervisor(tmp_path, "--secrets-key-file", os.__file__)
    with closing(sup.http), closing(sup._ports):
        assert "Agents can read" in refusal(sup)


@pytest.mark.heavy
def test_a_damaged_secret_is_reported_and_can_be_set_again(tmp_path):
    with Supervisor(tmp_path) as sup:
        deploy_keeper(sup)
        sup.stop()
        with closing(open_database(sup.data_dir / "par.db")) as db:
            db.execute("UPDATE secrets SET value = substr(value, 2)")
        status, _, detail = doctor(sup)
        assert status == 1 and "keeper's API_KEY" in detail
        sup.start()
        assert "secret set keeper API_KEY" in sup.output()
        deploy_keeper(sup)
        assert doctor(sup)[:2] == (0, True)
