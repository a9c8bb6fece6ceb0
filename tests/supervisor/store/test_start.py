"""A supervisor starts only on the database that belongs with the files."""

import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from par_supervisor.store.database import open_database
from par_supervisor.store.migrations import MIGRATIONS
from tests.released.test_released import RELEASES
from tests.supervisor.store.damage import contents, deploy, overwrite_page, package_folder
from tests.support import runs
from tests.support.supervisor import Supervisor, wait_until

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """`stopped` and `killed` are data folders. `older.db` is from before their last deploy."""
    folder = tmp_path_factory.mktemp("history")
    with Supervisor(folder) as sup:
        deploy(sup, "first")
        sup.stop()
        shutil.copy(sup.data_dir / "par.db", folder / "older.db")
        sup.start()
        deploy(sup, "second")
        removed = deploy(sup, "third")
        sup.http.delete("/v1/agents/third").raise_for_status()
        wait_until(lambda: not removed.exists())
        sup.stop(signal.SIGKILL)
        shutil.copytree(sup.data_dir, folder / "killed", ignore=shutil.ignore_patterns("run"))
        sup.start()
    sup.data_dir.rename(folder / "stopped")
    return folder


@pytest.fixture
def sup(tmp_path):
    sup = Supervisor(tmp_path)
    yield sup
    sup.__exit__()


def assert_refused(sup):
    before = contents(sup.data_dir)
    for attempt in (1, 2):
        sup.launch()
        wait_until(lambda: sup.process.poll() is not None or "PAR is ready" in sup.output())
        assert sup.process.poll() == 1, sup.output()
        assert sup.output().count("The store is damaged") == attempt, sup.output()
        assert contents(sup.data_dir) == before
    assert "par-supervisor restore" in sup.output() and "Traceback" not in sup.output()
    doctor = sup.cli("doctor")
    assert doctor.returncode == 1 and "par-supervisor restore" in doctor.stdout
    assert contents(sup.data_dir) == before


def another_programs(database, version=0):
    database.unlink()
    with closing(sqlite3.connect(database)) as db:
        db.executescript(f"CREATE TABLE bookmarks (url); PRAGMA user_version = {version}")


def another_folders(database):
    database.unlink()
    with closing(open_database(database)) as db:
        for number in range(50):  # More changes than ours has had.
            db.execute("INSERT INTO secrets VALUES ('a', ?, 'x')", (number,))


DAMAGE = {
    "emptied": lambda database: database.write_bytes(b""),
    "deleted": lambda database: database.unlink(),
    "cut in half": lambda database: database.write_bytes(database.read_bytes()[:20480]),
    "not SQLite": lambda database: database.write_bytes(b"nonsense" * 1024),
    "another program's": another_programs,
    "another program's, with a version": lambda database: another_programs(database, 2),
    "another folder's": another_folders,
    "a page of agents": lambda database: overwrite_page(database, "agents"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_database_is_refused_and_nothing_is_touched(history, sup, damage):
    shutil.copytree(history / "stopped", sup.data_dir)
    DAMAGE[damage](sup.data_dir / "par.db")
    assert_refused(sup)


@pytest.mark.parametrize("damage", ["emptied", "deleted", "another program's"])
def test_so_is_one_that_a_release_left(sup, damage):
    subprocess.run(["tar", "-xof", RELEASES[0] / "data.tar.gz", "-C", sup.folder], check=True)
    DAMAGE[damage](sup.data_dir / "par.db")
    assert_refused(sup)


def test_a_refusal_keeps_the_log_of_an_emptied_database(history, sup):
    shutil.copytree(history / "killed", sup.data_dir)
    (sup.data_dir / "par.db").write_bytes(b"")
    assert_refused(sup)


def test_a_lost_log_is_refused(history, sup):
    shutil.copytree(history / "killed", sup.data_dir)
    (sup.data_dir / "par.db-wal").unlink()
    assert_refused(sup)


def test_a_copy_of_a_killed_supervisors_folder_starts_without_the_logs_index(history, sup):
    shutil.copytree(history / "killed", sup.data_dir)
    (sup.data_dir / "par.db-shm").unlink()
    before = contents(sup.data_dir)
    assert sup.cli("doctor").returncode == 0
    assert contents(sup.data_dir) == before
    sup.start()
    assert sup.result("second", "version") == "1"


@pytest.mark.parametrize("log", ["only its header", "nonsense"])
def test_a_log_with_no_commit_in_it_does_not_stop_a_start(history, sup, log):
    """SQLite flushes a new log's header by itself, so a kill or a full disk can leave just that."""
    shutil.copytree(history / "stopped", sup.data_dir)
    shutil.copy(history / "killed/par.db-shm", sup.data_dir)
    header = (history / "killed/par.db-wal").read_bytes()[:32]
    (sup.data_dir / "par.db-wal").write_bytes(b"x" * 9000 if log == "nonsense" else header)
    sup.start()
    assert sup.result("second", "version") == "1"


def test_a_start_names_an_agent_whose_package_is_missing(history, sup):
    shutil.copytree(history / "stopped", sup.data_dir)
    sup.start()
    lost = package_folder(sup, sup.status("first")) / "package.apkg"
    wait_until(lost.with_name("settled").exists)  # So its unpacked code is enough to run it.
    sup.stop()
    lost.unlink()
    sup.start()
    assert sup.result("first", "version") == "1"
    sup.stop()
    assert "The stored package of first is missing" in sup.output()


def test_a_releases_packages_outlive_a_wrong_database(history, sup):
    """That folder has no store.json, so nothing shows that the database is wrong."""
    subprocess.run(["tar", "-xof", RELEASES[0] / "data.tar.gz", "-C", sup.folder], check=True)
    before = {path.read_bytes() for path in sup.data_dir.rglob("*.apkg")}
    shutil.copy(history / "older.db", sup.data_dir / "par.db")
    sup.start()
    removed = deploy(sup, "third")
    sup.http.delete("/v1/agents/third").raise_for_status()
    sup.http.delete("/v1/agents/first").raise_for_status()
    wait_until(lambda: not removed.exists())
    sup.stop()
    assert {path.read_bytes() for path in sup.data_dir.rglob("*.apkg")} == before
    assert str(sup.data_dir / "unclaimed") in sup.output()


def test_an_older_database_is_refused_until_the_operator_accepts_it(history, sup):
    shutil.copytree(history / "stopped", sup.data_dir)
    shutil.copy(history / "older.db", sup.data_dir / "par.db")
    assert_refused(sup)
    assert "delete store.json" in sup.output()
    (sup.data_dir / "store.json").unlink()
    sup.start()
    assert sup.result("first", "version") == "1"


@pytest.mark.parametrize("change", ["revocation", "run"])
def test_a_database_that_lacks_only_the_last_change_is_refused(history, sup, change):
    shutil.copytree(history / "stopped", sup.data_dir)
    sup.start()
    sup.create_token("app")
    sup.stop()
    earlier = (sup.data_dir / "par.db").read_bytes()
    sup.start()
    if change == "run":
        runs.start(sup, agent="first", export="version")
    else:
        sup.cli("token", "revoke", "app").check_returncode()
    sup.stop()
    (sup.data_dir / "par.db").write_bytes(earlier)
    (sup.folder / "supervisor.log").unlink()
    assert_refused(sup)


@pytest.mark.parametrize("migrated", [None, *range(len(MIGRATIONS) + 1)])
def test_a_first_start_that_was_killed_half_way_starts_the_next_time(sup, migrated):
    for name in ("packages", "environments", "workspaces", "logs", "tmp", "run"):
        (sup.data_dir / name).mkdir(parents=True)
    (sup.data_dir / "par.db").touch()
    if migrated is not None:
        with closing(sqlite3.connect(sup.data_dir / "par.db")) as db:
            scripts = ["PRAGMA journal_mode = WAL", *MIGRATIONS[:migrated]]
            db.executescript(";".join([*scripts, f"PRAGMA user_version = {migrated}"]))
    sup.start()
    assert sup.http.get("/v1/agents").json() == {"agents": []}
