"""Host folders, which only the operator grants."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.settings import Settings
from par_supervisor.workers.mounts import resolve_mounts
from par_wire.errors import AgentError
from par_wire.spec import Mount
from par_worker._process.mounts import with_mounts
from par_worker.sandbox import Policy
from tests.support import runs
from tests.support.supervisor import BIN, write_agent

MAIN = """
    import asyncio, os
    from par_worker import Context

    def search(word: str, ctx: Context):
        assert str(ctx.mounts["docs"]) == os.environ["PAR_MOUNT_DOCS"]
        pages = [page for page in ctx.mounts["docs"].rglob("*.md") if not page.is_symlink()]
        return sorted(page.name for page in pages if word in page.read_text())

    def attempt(code: str, ctx: Context):
        try:
            return eval(code, {"docs": ctx.mounts["docs"], "os": os})
        except OSError as error:
            return type(error).__name__

    async def hold(ctx: Context):
        (ctx.workspace / "held").touch()
        await asyncio.Event().wait()
"""
EXPORTS = ", ".join(f"{{name: {it}, handler: 'main:{it}'}}" for it in ("search", "attempt", "hold"))


def package(folder, name, extra=""):
    return write_agent(folder, f"name: {name}\nversion: 1.0.0\nexports: [{EXPORTS}]\n{extra}", MAIN)


@pytest.fixture(scope="module")
def sup(supervisor_for, tmp_path_factory):
    with supervisor_for("--drain-timeout", "0.1") as sup:
        sup.deploy(package(tmp_path_factory.mktemp("finder"), "finder"))
        yield sup


@pytest.fixture
def docs(sup):
    """A folder that the supervisor's user owns, so that only confinement can deny it."""
    top = Path(tempfile.mkdtemp(prefix="par-test-"))
    files = {"docs/a.md": "tea", "docs/deep/b.md": "tea, milk", "docs/c.md": "milk", "other": "x"}
    write_agent(top, "", files=files)
    (top / "docs/out").symlink_to(top / "other")
    (top / "docs/token").symlink_to(sup.data_dir / "admin-token")
    for path in (top, *top.rglob("*")):
        os.lchown(path, sup.data_dir.stat().st_uid, -1)
    yield top / "docs"
    shutil.rmtree(top)


def attempt(sup, code):
    return sup.result("finder", "attempt", {"code": code})


def test_an_agent_reads_a_mount_and_can_neither_write_it_nor_leave_it(sup, docs):
    status = sup.configure("finder", {"mounts.docs": str(docs)})
    assert status["permissions"]["mounts"] == {"docs": str(docs)}
    assert sup.result("finder", "search", {"word": "tea"}) == ["a.md", "b.md"]
    for code in (
        *("(docs / 'a.md').write_text('')", "(docs / 'new').touch()", "(docs / 'a.md').unlink()"),
        *("os.truncate(docs / 'a.md', 0)", "(docs / 'a.md').chmod(0)", "(docs / 'd').mkdir()"),
        *("(docs / 'out').read_text()", "(docs / 'token').read_text()", "os.listdir(docs / '..')"),
    ):
        assert attempt(sup, code) == "PermissionError", code
    assert (docs / "a.md").read_text() == "tea"


@pytest.mark.parametrize("later", [None, "{docs}", "{docs}/deep:rw"])
def test_withdrawing_a_writable_mount_ends_the_workers_that_had_it(sup, docs, later):
    sup.configure("finder", {"mounts.docs": f"{docs}:rw"})
    assert attempt(sup, "(docs / 'new').write_text('hi'), (docs / 'new').chmod(0o700)") == [2, None]
    assert attempt(sup, "(docs / 'out').write_text('')") == "PermissionError"
    run_id = sup.http.post("/v1/runs", json={"agent": "finder", "export": "hold"}).json()["id"]
    runs.reaches(sup, run_id, "running")
    assert sup.configure("finder", {"mounts.more": f"{docs}:rw"})["draining"]
    changes = {"mounts.more": None, "mounts.docs": later and later.format(docs=docs)}
    assert sup.configure("finder", changes)["draining"] == []
    assert "had access withdrawn" in runs.ended(sup, run_id)["error"]["message"]


def test_a_folder_that_cannot_be_granted_is_refused_with_the_cause(sup, docs):
    (docs / "link").symlink_to(sup.data_dir.parent)
    sup.configure("finder", {"mounts.docs": f"{docs}/deep:rw"})
    for path, cause in {
        sup.data_dir: "holds PAR's data folder",
        "/": "holds PAR's data folder",
        sup.data_dir / "workspaces": "lies in PAR's data folder",
        docs / "link": "holds PAR's data folder",
        docs / "link/data/logs": "lies in PAR's data folder",
        docs / "absent": "No such file",
        docs / "a.md": "not a folder",
        docs / "deep": "which the agent may write",
        f"{BIN}:rw": "PAR itself relies on",
        f"{docs}:/data": "Give one plain path",
        f"{docs}:wr": "not a mode",
        "docs": "not an absolute path",
    }.items():
        reply = sup.http.patch("/v1/agents/finder/config", json={"mounts.x": str(path)})
        assert (reply.status_code, cause in reply.text) == (422, True), reply.text


def test_a_mount_is_checked_again_at_each_start(sup, docs):
    (link := docs.with_name("current")).symlink_to(docs)
    sup.configure("finder", {"mounts.docs": str(link)})
    link.unlink()
    link.symlink_to(sup.data_dir)
    assert "PAR's data folder" in sup.http.post("/v1/agents/finder/restart").text
    assert sup.result("finder", "search", {"word": "milk"}) == ["b.md", "c.md"]


def test_deploy_sets_overrides_in_the_same_change_and_a_package_cannot(sup, docs, tmp_path):
    folder = package(tmp_path, "second", f"mounts: {{docs: {docs}}}")
    assert "data folder" in sup.cli("deploy", folder, "--set", "mounts.docs=/").stderr
    assert sup.http.get("/v1/agents/second").status_code == 404
    assert "Only the operator sets it" in sup.deploy(folder)["warnings"][0]
    assert "mounts.docs=" in sup.call("second", "search", {"word": "tea"}).text

    done = sup.cli("deploy", folder, "--set", f"mounts.docs={docs}", "--set", "settings.a=b&c=d")
    assert f"docs={docs}" in done.stdout, done.stderr
    assert sup.result("second", "search", {"word": "tea"}) == ["a.md", "b.md"]
    (folder / "main.py").write_text("import absent\n" + (folder / "main.py").read_text())
    assert sup.cli("deploy", folder, "--set", "timeout=1m").returncode == 1
    overrides = sup.http.get("/v1/agents/second/config").json()["overrides"]
    assert overrides == {"mounts.docs": str(docs), "settings.a": "b&c=d"}


def test_a_folder_that_holds_the_key_for_secrets_is_refused(tmp_path):
    (keys := tmp_path / "keys").mkdir()
    (keys / "key").touch()
    data, settings = DataFolder(tmp_path / "data"), Settings(secrets_key_file=keys / "key")
    with pytest.raises(AgentError, match="holds PAR's key for secrets"):
        resolve_mounts({"docs": str(keys)}, data, settings)


@pytest.mark.parametrize("typed", ["out/inner", "out/link", "alias", "alias/deep"])
def test_no_way_to_a_mount_may_lead_through_a_writable_one(tmp_path, typed):
    write_agent(tmp_path, "", files={"out/inner/a": "", "docs/deep/a": ""})
    (tmp_path / "out/link").symlink_to("../docs")
    (tmp_path / "alias").symlink_to("out/link")
    mounts = {"out": f"{tmp_path}/out:rw", "docs": f"{tmp_path}/{typed}"}
    data = DataFolder(tmp_path / "data")
    with pytest.raises(AgentError, match="which the agent may write"):
        resolve_mounts(mounts, data, Settings())
    assert len(resolve_mounts(mounts | {"docs": f"{tmp_path}/docs"}, data, Settings())) == 2


def test_a_worker_refuses_a_link_that_appeared_after_the_check(tmp_path):
    (swapped := tmp_path / "docs").symlink_to(tmp_path)
    opening = with_mounts(Policy(read=[], write=[]), [Mount("docs", str(swapped), False)])
    with pytest.raises(SystemExit, match="moved as the agent started"), opening:
        pass
