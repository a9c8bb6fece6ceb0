"""What `backup`, `restore`, `doctor` and a running supervisor make of a damaged store."""

import json
import shutil
import tarfile

import pytest

from tests.supervisor.store.damage import contents, deploy, overwrite_page
from tests.support import runs
from tests.support.supervisor import Supervisor, wait_until

pytestmark = pytest.mark.heavy


@pytest.fixture
def sup(tmp_path):
    with Supervisor(tmp_path) as sup:
        sup.previous, sup.current = deploy(sup, "notes", "1"), deploy(sup, "notes", "2")
        runs.ended(sup, runs.start(sup, agent="notes", export="version"))
        sup.nightly = tmp_path / "nightly.tgz"
        sup.cli("backup", sup.nightly).check_returncode()
        yield sup


def damage_runs(sup):
    sup.stop()
    overwrite_page(sup.data_dir / "par.db", "runs")
    sup.start()


def assert_says_damaged(done, advice="par-supervisor restore"):
    said = done.stdout + done.stderr
    assert done.returncode == 1, said
    assert "damaged" in said and advice in said and "Traceback" not in said


def assert_backup_fails(sup, *advice):
    good = sup.nightly.read_bytes()
    assert_says_damaged(sup.cli("backup", sup.nightly), *advice)
    assert sup.nightly.read_bytes() == good


def test_a_bad_page_fails_a_backup_and_doctor_and_agents_serve_on(sup):
    assert sup.cli("doctor").returncode == 0
    damage_runs(sup)
    assert_backup_fails(sup)
    assert_says_damaged(sup.cli("doctor"))
    assert sup.result("notes", "version") == "2"
    sup.stop()
    before = contents(sup.data_dir)
    report = sup.cli("doctor", "--json", "--data-dir", sup.data_dir, env={"PAR_DATA_DIR": "none"})
    [store] = [each for each in json.loads(report.stdout)["findings"] if each["topic"] == "store"]
    assert (report.returncode, store["ok"]) == (1, False)
    assert contents(sup.data_dir) == before


def test_a_background_task_that_meets_a_bad_page_logs_the_cause(sup):
    sup.stop()
    overwrite_page(sup.data_dir / "par.db", "run_counts")
    sup.start()
    wait_until(lambda: "A background task failed" in sup.output(), message=sup.output)
    sup.stop()
    assert "A background task failed. The store is damaged" in sup.output()
    assert "Traceback" not in sup.output()


def test_a_request_that_meets_a_bad_page_is_told_so(sup):
    damage_runs(sup)
    submitted = sup.http.post("/v1/runs", json={"agent": "notes", "export": "version"})
    for reply in (sup.http.get("/v1/runs"), submitted):
        error = reply.json()["error"]
        assert (reply.status_code, error["code"]) == (503, "store_damaged")
        assert "par-supervisor restore" in error["message"]


@pytest.mark.parametrize("damage", ["a bad page", "emptied", "deleted"])
def test_nothing_is_collected_or_backed_up_on_the_word_of_a_damaged_database(sup, damage):
    database = sup.data_dir / "par.db"
    wait_until((sup.current / "settled").exists)  # Or bytecode would be written during the copy.
    if damage == "a bad page":
        damage_runs(sup)
    elif damage == "emptied":
        database.write_bytes(b"")
    else:
        database.unlink()
    unnamed = sup.data_dir / "packages" / ("0" * 64)
    shutil.copytree(sup.current, unnamed)
    sup.http.post("/v1/agents/notes/restart")
    wait_until(lambda: "Nothing more is collected" in sup.output() or not unnamed.exists())
    assert unnamed.exists() and sup.previous.exists()
    assert_backup_fails(sup)


def test_a_change_to_a_deleted_database_is_reported(sup):
    """SQLite goes on writing to the deleted file, so the change seems to succeed."""
    (sup.data_dir / "par.db").unlink()
    sup.create_token("app")
    sup.stop()
    assert "par.db is missing" in sup.output()


@pytest.mark.parametrize("content", [None, b"other bytes"])
def test_a_lost_or_altered_package_fails_a_backup_until_it_is_deployed_again(sup, content):
    archive = sup.current / "package.apkg"
    archive.write_bytes(content) if content else archive.unlink()
    assert_backup_fails(sup, "deploy")
    assert_says_damaged(sup.cli("doctor"), "deploy")
    download = sup.http.get("/v1/agents/notes/package")
    assert download.is_error and "deploy it again" in download.text
    deploy(sup, "notes", "2")
    assert sup.cli("backup", sup.nightly).returncode == sup.cli("doctor").returncode == 0


def test_a_lost_earlier_version_is_only_a_warning(sup, tmp_path):
    wait_until((sup.previous / "settled").exists)  # Or bytecode would be written meanwhile.
    shutil.rmtree(sup.previous)
    taken = sup.cli("backup", sup.nightly)
    restored = sup.cli("restore", sup.nightly, "--data-dir", tmp_path / "copy")
    for done in (taken, restored, sup.cli("doctor")):
        assert done.returncode == 0 and (done.stdout + done.stderr).count("notes 1 ") == 1
    assert "deploy it again" in sup.http.post("/v1/agents/notes/rollback").text


def damaged_backup(sup, damage):
    """A whole archive, with `damage` done to the folder that it holds."""
    folder, bad = sup.folder / "unpacked", sup.folder / "bad.tgz"
    with tarfile.open(sup.nightly) as good, tarfile.open(bad, "w:gz") as copy:
        good.extractall(folder, filter="data")
        damage(folder)
        for member in good.getnames():
            if (folder / member).exists():
                copy.add(folder / member, member, recursive=False)
    shutil.rmtree(folder)
    return bad


def test_restore_refuses_a_whole_archive_of_a_damaged_database(sup, tmp_path):
    damages = {
        "page": lambda folder: overwrite_page(folder / "par.db", "runs"),
        "empty": lambda folder: (folder / "par.db").write_bytes(b""),
    }
    for name, damage in damages.items():
        bad, target = damaged_backup(sup, damage), tmp_path / name
        assert_says_damaged(sup.cli("restore", bad, "--data-dir", target), "Use another")
        assert list(contents(target)) == ["lock"]


@pytest.mark.parametrize("content", [None, b"other bytes"])
def test_a_backup_without_an_agents_package_is_restored_with_a_warning(sup, tmp_path, content):
    """Release 7583088 took such backups."""

    def damage(folder):
        archive = folder / "packages" / sup.current.name / "package.apkg"
        archive.write_bytes(content) if content else archive.unlink()

    deploy(sup, "other")
    sup.cli("backup", sup.nightly).check_returncode()
    done = sup.cli("restore", damaged_backup(sup, damage), "--data-dir", tmp_path / "copy/data")
    assert done.returncode == 0, done.stderr
    assert "notes 2 is missing or altered. Deploy that agent again." in done.stderr
    with Supervisor(tmp_path / "copy", "--max-restarts", 1) as copy:
        assert copy.result("other", "version") == "1"
        assert "deploy it again" in copy.wait_for_state("notes", "failed")["last_error"]
        deploy(copy, "notes", "2")
        assert copy.result("notes", "version") == "2"


def test_doctor_fails_if_it_cannot_read_a_package(sup):
    archive = sup.current / "package.apkg"
    archive.unlink()
    archive.mkdir()  # Not even root can read this as a file.
    done = sup.cli("doctor")
    assert done.returncode == 1 and "was not checked" in done.stdout and str(archive) in done.stdout


def test_doctor_makes_no_data_folder(tmp_path):
    sup = Supervisor(tmp_path)
    done = sup.cli("doctor")
    sup.__exit__()
    assert done.returncode == 0 and "no store" in done.stdout
    assert not sup.data_dir.exists()
