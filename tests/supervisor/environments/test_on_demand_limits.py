"""What a project, or its build, can cost the supervisor and the agent that asks for it."""

import asyncio
import os
import threading
import zipfile

import pytest

from apkg_tools.errors import PackageError
from par_supervisor.core.errors import StartFailed
from par_supervisor.environments import resolver
from par_supervisor.environments.folders import finish_in_thread
from par_supervisor.environments.on_demand import editable, sources
from par_supervisor.environments.on_demand.declared import Declared
from par_wire.errors import AgentError
from par_worker._runtime import installs
from tests.support.projects import write_files


def write_sparse(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.truncate(size)


def test_a_huge_project_is_refused_before_it_is_copied(tmp_path):
    write_sparse(tmp_path / "project/data", 2**30 + 1)
    with pytest.raises(AgentError, match="Leave out its data"):
        installs._pack(str(tmp_path / "project"), (tmp_path / "sent.zip").open("wb"))
    assert (tmp_path / "sent.zip").stat().st_size < 1000


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (["a/" * 1500 + "file"], "folders deep"),
        ([f"{n}/" + "a/" * 50 + "file" for n in range(500)], "20,000 files or folders"),
        ([f"{n}" + "a" * 60_000 for n in range(300)], "list of files is too long"),
    ],
)
def test_an_outsize_tree_is_refused_before_it_is_unpacked(tmp_path, names, said):
    with zipfile.ZipFile(tmp_path / "sent.zip", "w") as zipped:
        for name in names:
            zipped.writestr(name, "")
    with pytest.raises(PackageError, match=said):
        sources.unpack(tmp_path / "sent.zip", tmp_path / "project", 2**30)
    assert not os.listdir(tmp_path / "project")


@pytest.mark.parametrize(("name", "size"), [("project/made", 2**28), ("built/lib/made", 2**30 + 1)])
def test_a_build_that_leaves_too_much_is_not_kept(tmp_path, name, size):
    write_sparse(tmp_path / name, size)
    with pytest.raises(PackageError, match="build left over"):
        editable._keep(tmp_path / "project", set(), tmp_path / "built", tmp_path / "kept")
    assert not (tmp_path / "kept").exists()


def test_a_workspace_is_searched_only_within_the_project(tmp_path, monkeypatch):
    settings = "[tool.uv.workspace]\nmembers = ['../**', '*']"
    write_files(tmp_path, {"project/pyproject.toml": settings, "other/file": ""})
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert Declared(tmp_path / "project").local_projects() == []
    assert {os.path.realpath(path) for path in listed} == {str(tmp_path / "project")}


def test_a_workspace_pattern_that_could_take_for_ever_is_refused(tmp_path):
    write_files(tmp_path, {"pyproject.toml": "[tool.uv.workspace]\nmembers = ['**/*/**/*/**']"})
    with pytest.raises(PackageError, match=r"Write it like packages/\*"):
        Declared(tmp_path).local_projects()


def test_a_url_that_a_build_adds_to_uvs_result_is_refused(tmp_path):
    write_files(tmp_path, {"out/resolved.txt": "a==1\nb @ http://127.0.0.1:9/b-1-py3-none-any.whl"})
    assert resolver._read_pins(tmp_path, index_only=False).keys() == {"a", "b"}
    with pytest.raises(StartFailed, match="only the package index"):
        resolver._read_pins(tmp_path, index_only=True)


async def test_a_cancelled_install_waits_for_its_thread():
    began, may_end = threading.Event(), threading.Event()
    work = asyncio.create_task(finish_in_thread(lambda: began.set() or may_end.wait()))
    try:
        await asyncio.to_thread(began.wait)
        for _ in range(10):
            work.cancel()
            await asyncio.sleep(0)
        assert not work.done()
    finally:
        may_end.set()
    with pytest.raises(asyncio.CancelledError):
        await work
