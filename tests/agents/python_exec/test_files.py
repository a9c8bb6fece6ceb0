"""Files going in and coming out. The worker never follows a link that a session made."""

import base64

import pytest

from par_worker import CallError
from tests.agents.python_exec.harness import Session, open_agent


def test_uploads_are_readable_and_only_new_or_changed_files_come_back(session):
    files = {"in/a.txt": "é", "./b.bin": {"base64": "AP8="}, "same.txt": "same"}
    code = (
        "open('copy.bin', 'wb').write(open('b.bin', 'rb').read())\n"
        "open('in/a.txt', 'a').write('!')\nopen(b'not-utf8-\\xff', 'w')"
    )
    returned = session.run(code, files=files)["files"]
    assert returned == {"copy.bin": {"base64": "AP8="}, "in/a.txt": "é!"}
    assert session.run("1")["files"] == {}


def test_a_file_too_large_to_return_is_fetched_in_parts(session):
    answer = session.run("open('big', 'wb').write(b'ab' * (9 << 20)); open('small', 'w')")
    assert (list(answer["files"]), answer["omitted_files"]) == (["small"], ["big"])
    first = session.call("read_file", path="big")
    rest = session.call("read_file", path="big", offset=first["next_offset"])
    assert rest["next_offset"] is None
    assert base64.b64decode(first["base64"]) + base64.b64decode(rest["base64"]) == b"ab" * (9 << 20)


@pytest.mark.parametrize(
    "files",
    [
        {"../escape": ""},
        {"/absolute": ""},
        {"a/../../b": ""},
        {"": ""},
        {"folder/": ""},
        {"twice": "1", "./twice": "2"},
        {"nul\0": ""},
        {"x" * 300: ""},
        {"a": {"base64": "not base64!"}},
        {"a": "a file", "a/b": "under a file"},
    ],
    ids=lambda files: repr(files)[:20],
)
def test_a_bad_file_is_refused(session, files):
    with pytest.raises(CallError) as refusal:
        session.run("1", files=files)
    assert refusal.value.status == 422


def test_links_and_fifos_are_neither_read_nor_written_through(session, tmp_path):
    private = tmp_path / "private.txt"
    private.write_text("private")
    plant = f"import os\nos.symlink({str(private)!r}, 'link')\nos.symlink({str(tmp_path)!r}, 'dir')"
    answer = session.run(f"{plant}\nos.mkfifo('fifo')")
    assert (answer["success"], answer["files"]) == (True, {})
    for path in ("link", "dir/private.txt", "fifo"):
        with pytest.raises(CallError, match="404 unknown_file"):
            session.call("read_file", path=path)
    with pytest.raises(CallError, match="422 invalid_file"):
        session.run("1", files={"dir/private.txt": "changed"})
    replaced = "open('link').read() + open('fifo').read()"
    assert session.value(replaced, files={"link": "a", "fifo": "b"}) == "ab"
    session.call("close_session")
    assert private.read_text() == "private"


@pytest.mark.heavy
def test_a_very_deep_tree_is_removed(session):
    folder = session.folder
    session.value("import os\nfor _ in range(1100): os.mkdir('d'); os.chdir('d')")
    session.call("close_session")
    assert not folder.exists()


def test_pytest_works_when_the_sessions_live_inside_a_project(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text("[tool.pytest.ini_options]")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with open_agent() as agent:
        code = "import os, pytest\nos.environ['PYTEST_DISABLE_PLUGIN_AUTOLOAD'] = '1'\n"
        files = {"test_one.py": "def test_one(): pass"}
        assert Session(agent).value(f"{code}int(pytest.main([]))", files=files) == 0
