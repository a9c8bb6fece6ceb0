"""The two promises, held against what each release left in its folder here. See record.py."""

import json
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.released import shipped
from tests.released.record import FIRST_RUN, NOTE, SECRET
from tests.released.surface import broken, documented, surface
from tests.support import runs
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import BIN, Supervisor, wait_until

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.txt"))
for_each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
WITH_SHIPPED = [each for each in RELEASES if '"shipped"' in (each / "stored.json").read_text()]
for_each_with_shipped = pytest.mark.parametrize("release", WITH_SHIPPED, ids=lambda each: each.name)
# The samples' runs would otherwise pass their retention.
KEEP_RUNS = ("--run-retention", "876000h")


def from_data_folder(release, sup):
    subprocess.run(["tar", "-xof", release / "data.tar.gz", "-C", sup.folder], check=True)


def from_backup(release, sup):
    restored = sup.cli("restore", release / "backup.tar.gz")
    assert restored.returncode == 0, restored.stderr


@pytest.mark.heavy
@for_each_release
@pytest.mark.parametrize("unpack", [from_data_folder, from_backup])
def test_what_a_release_stored_opens_whole(release, unpack, tmp_path):
    stored = json.loads((release / "stored.json").read_text())
    sup = Supervisor(tmp_path, "--require-auth", *KEEP_RUNS)
    unpack(release, sup)
    with closing(sqlite3.connect(sup.data_dir / "par.db")) as db, db:
        db.execute("UPDATE schedules SET handled_until = 1600000000")  # Down since 2020.
    with sup:
        assert sup.token == stored["admin_token"]
        check_runs(sup, stored)
        check_schedule(sup)
        check_agent(sup, stored)
        check_unfinished_runs(sup, stored)
        if "plural" in stored:  # Its environment is made again from the resolved dependencies.
            assert sup.result("plural", "of", {"word": "mouse"}) == stored["plural"]
    assert "Traceback" not in sup.output()


def check_runs(sup, stored):
    for then in stored["runs"]:
        now = runs.get(sup, then["id"])
        assert {field: now[field] for field in then} == then
    for run_id, events in stored["events"].items():
        assert [list(event) for event in runs.events(sup, run_id)[:-1]] == events[:-1]
    first = stored["runs"][0]["id"]
    assert runs.start(sup, token=stored["token"], **FIRST_RUN) == first
    assert [run["id"] for run in runs.listed(sup, stored["token"])] == [first]
    path = f"/agents/notes/a2a/tasks/{stored['task']['id']}"
    assert sup.http.get(path, headers={"a2a-version": "1.0"}).json() == stored["task"]


def check_schedule(sup):
    (firing,) = wait_until(lambda: runs.listed(sup, source="schedule"))
    assert firing["metadata"]["slot"] == "2021-01-01T02:00:00+00:00"
    assert runs.ended(sup, firing["id"])["state"] == "succeeded"


def check_agent(sup, stored):
    status, token = sup.status("notes"), stored["token"]
    assert (status["digest"], status["previous_version"]) == (stored["digest"], "1.0.0")
    assert status["limits"]["memory"]["value"] == 300 * 2**20
    answer = {"version": "2.0.0", "style": "long", "key": SECRET}
    assert sup.result("notes", "version", token=token) == answer
    assert sup.call("tally", "run", token=token).status_code == 403
    assert sup.result("notes", "add", {"text": "second"}) == [NOTE, "second"]
    assert (sup.workspace("notes") / "notes.txt").read_text("utf-8") == f"{NOTE}\nsecond\n"
    sup.act("notes", "rollback")
    assert sup.result("notes", "version") == answer | {"version": "1.0.0"}


def check_unfinished_runs(sup, stored):
    halfway, waiting = (run["id"] for run in stored["runs"] if run["agent"] == "tally")
    assert sup.status("tally")["state"] == "stopped"
    sup.act("tally", "start")
    assert runs.ended(sup, waiting)["output"]["steps"]["add"] == {"total": 42}
    runs.act(sup, halfway, "resume", step=False)
    assert runs.ended(sup, halfway)["output"]["steps"]["add"] == {"total": 2}
    assert (sup.workspace("tally") / "reports/total.txt").read_text() == "Total: 42"


@pytest.mark.heavy
@for_each_with_shipped
@pytest.mark.parametrize("unpack", [from_data_folder, from_backup])
def test_todays_shipped_agents_find_what_a_releases_stored(release, unpack, tmp_path):
    stored = json.loads((release / "stored.json").read_text())["shipped"]
    with ScriptedModel() as model:
        names = "python-exec,chat,coder,builder"
        sup = Supervisor(tmp_path, *KEEP_RUNS, env=model.env, bundled=names)
        unpack(release, sup)
        with sup:
            shipped.check(sup, model, stored)
            for name in ("chat", "coder", "builder"):  # The release stored them with real keys.
                wait_until(lambda it=name: sup.status(it)["permissions"]["model"] == "gateway")


@pytest.mark.heavy
@for_each_with_shipped
def test_a_releases_shipped_packages_deploy_and_answer(release, tmp_path):
    stored = json.loads((release / "stored.json").read_text())["shipped"]
    subprocess.run(["tar", "-xof", release / "data.tar.gz", "-C", tmp_path], check=True)
    with ScriptedModel() as model, Supervisor(tmp_path / "new", env=model.env) as sup:
        for name, digest in stored["digests"].items():
            folder = tmp_path / "data/packages" / digest.removeprefix("sha256:")
            assert sup.deploy(folder / "package.apkg")["name"] == name
        made = shipped.use(sup, model)
        assert (made["digests"], made["files"]) == (stored["digests"], stored["files"])
        shipped.check_router_and_react(sup, model)
        shipped.check_todays_react_with_its_python_exec(sup, model)


@pytest.mark.heavy
@for_each_release
def test_a_releases_signed_package_deploys_and_its_surface_is_all_there(release, tmp_path):
    package, key = release / "notes-2.0.0.apkg", release / "signer.pub"
    subprocess.run([BIN / "apkg", "verify", package, "--key", key], check=True)
    with Supervisor(tmp_path, "--trust-key", key) as sup:
        sup.cli("secret", "set", "notes", "NOTES_KEY", input=SECRET).check_returncode()
        sup.deploy(package)
        assert sup.result("notes", "version")["version"] == "2.0.0"
        today = surface(sup, "notes")
    assert broken((release / "surface.txt").read_text().splitlines(), today) == []


def test_a_lost_name_or_a_new_requirement_is_a_break_and_an_addition_is_not():
    released = ["f takes a", "f takes b", "f requires: a b", "g requires:"]
    assert broken(released, [*released[:2], "f takes c", "f requires: a", "g requires:"]) == []
    assert broken(released, ["f takes a", "f requires: a c"]) == released[1:]


def test_only_what_the_manual_names_is_recorded():
    lines = ["python par_worker.run.Run.save takes checkpoint", "route GET /docs"]
    assert documented([*lines, "python par_worker.run.Run.excused_until"]) == lines


def test_the_samples_name_no_folder_of_the_machine_that_made_them():
    assert RELEASES
    for archive in (path for release in RELEASES for path in release.glob("*.tar.gz")):
        with tarfile.open(archive) as tar:
            for member in tar:
                content = tar.extractfile(member).read() if member.isfile() else b""
                content += member.linkname.encode()
                found = [p for p in (b"/tmp/", b"/home/", b"/root/", b".venv") if p in content]
                assert not found, f"{archive.name}: {member.name}"
