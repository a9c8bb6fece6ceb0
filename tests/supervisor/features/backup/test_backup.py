import contextlib
import gzip
import io
import json
import os
import socket
import sqlite3
import stat
import subprocess
import tarfile
import zlib
from contextlib import closing

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from par_supervisor.core.data_folder import DataFolder
from par_supervisor.features.backup import archive, files, sqlite_locks
from par_supervisor.features.backup.archive import BadBackup, Reader, pack
from par_supervisor.features.backup.restore import restore
from tests.support.supervisor import BIN, Supervisor, wait_until, write_agent

MANIFEST = """
    name: bank
    version: {version}
    exports: [{{name: about, handler: "main:about"}}, {{name: churn, handler: "main:churn"}}]
"""
MAIN = """
    import os, sqlite3, threading, time
    from par_worker import Context

    def about(ctx: Context) -> dict:
        ctx.state["visits"] = ctx.state.get("visits", 0) + 1
        return {"version": ctx.agent.version, "key": os.environ.get("KEY"),
                "style": ctx.settings.get("style"), "visits": ctx.state["visits"]}

    def churn(ctx: Context, mode: str) -> None:
        db = sqlite3.connect(ctx.workspace / f"{mode}.db", check_same_thread=False)
        db.executescript(f'''
            PRAGMA journal_mode = {mode}; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 4;
            CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance, padding);
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
            INSERT INTO accounts SELECT i, 0, zeroblob(3000) FROM n;''')

        def transfer():
            while not (ctx.workspace / "stop").exists():
                with db:
                    db.execute("UPDATE accounts SET balance = balance - 1 WHERE id = 1")
                    db.execute("UPDATE accounts SET balance = balance + 1 WHERE id = 1000")
                time.sleep(0.0002)
            (ctx.workspace / f"{mode}.survived").touch()

        threading.Thread(target=transfer, daemon=True).start()
"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backup")
    with Supervisor(folder) as sup:
        for version in ("1.0.0", "2.0.0"):
            sup.deploy(write_agent(folder / version, MANIFEST.format(version=version), MAIN))
        yield sup


def restored(content, folder):
    return restore(io.BytesIO(content), DataFolder(folder))


def test_a_backup_taken_while_serving_is_served_from_another_folder(sup, tmp_path):
    sup.http.put("/v1/agents/bank/secrets/KEY", json={"value": "hunter22"}).raise_for_status()
    sup.configure("bank", {"settings.style": "long"})
    token = sup.create_token("app", ["bank"])
    run = sup.http.post("/v1/runs", json={"agent": "bank", "export": "about"}).json()["id"]
    wait_until(lambda: sup.http.get(f"/v1/runs/{run}").json()["state"] == "succeeded")
    file = tmp_path / "par.tar.gz"

    taken = sup.cli("backup", file)
    assert taken.returncode == 0, taken.stderr
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert sup.result("bank", "about")["visits"] == 2
    done = sup.cli("restore", file, "--data-dir", tmp_path / "copy/data")
    assert done.returncode == 0, done.stderr

    with Supervisor(tmp_path / "copy", "--require-auth") as copy:
        assert copy.token == sup.token
        about = copy.result("bank", "about", token=token)
        assert about == {"version": "2.0.0", "key": "hunter22", "style": "long", "visits": 2}
        assert copy.http.get(f"/v1/runs/{run}").json()["output"]["visits"] == 1
        assert copy.act("bank", "rollback")["version"] == "1.0.0"
        assert stat.S_IMODE((copy.data_dir / "par.db").stat().st_mode) == 0o600


def test_databases_under_writes_are_copied_at_a_commit(sup, tmp_path):
    modes = ("wal", "delete")
    for mode in modes:
        sup.result("bank", "churn", {"mode": mode})
    try:
        backups = [sup.http.post("/v1/backup").content for _ in range(4)]
    finally:
        (sup.workspace("bank") / "stop").touch()
    wait_until(lambda: all((sup.workspace("bank") / f"{m}.survived").exists() for m in modes))
    moved = set()
    for number, content in enumerate(backups):
        assert restored(content, tmp_path / str(number)) == []
        for mode in modes:
            with closing(sqlite3.connect(tmp_path / f"{number}/workspaces/bank/{mode}.db")) as db:
                assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                total, most = db.execute(
                    "SELECT sum(balance), max(balance) FROM accounts"
                ).fetchone()
            assert total == 0
            moved.add((mode, most))
    assert len(moved) > len(modes), "nothing was written meanwhile"


def test_links_are_kept_as_links_and_pipes_are_left_out(sup, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "private").write_text("not for the backup")
    odd = sup.workspace("odd")
    (odd / "empty").mkdir(parents=True)
    (odd / "to-file").symlink_to(outside / "private")
    (odd / "to-folder").symlink_to(outside)
    os.mkfifo(odd / "pipe")
    with closing(sqlite3.connect(odd / "a.db")) as db:
        db.execute("CREATE TABLE t (x)")
    (odd / "a.db-wal").symlink_to(outside / "private")
    os.mkfifo(odd / "a.db-shm")
    name = os.fsdecode(b"\xff\n" + b"n" * 253)
    (odd / name).write_text("x")
    (odd / name).chmod(0o4750)
    with open(odd / "sparse", "wb") as file:
        file.truncate(2**40)
    odd.joinpath(*["d"] * 110).mkdir(parents=True)

    try:
        piped = subprocess.run(
            [BIN / "par-supervisor", "backup", "-"], env=sup.env, capture_output=True, check=True
        )
    finally:
        odd.rename(tmp_path / "moved")

    assert b"not for the backup" not in gzip.decompress(piped.stdout)
    warnings = restored(piped.stdout, tmp_path / "data")
    assert piped.stderr.decode().splitlines() == [f"Warning: {line}" for line in warnings]
    for line, cause in zip(warnings, ("too deep", "a pipe", "holes"), strict=True):
        assert cause in line
    copy = tmp_path / "data/workspaces/odd"
    assert set(os.listdir(copy)) == {"a.db", "d", "empty", "to-file", "to-folder", name}
    assert (copy / "to-folder").readlink() == outside
    assert stat.S_IMODE((copy / name).stat().st_mode) == 0o750


def test_only_an_admin_may_take_one(sup):
    scoped = {"authorization": f"Bearer {sup.create_token('reader')}"}
    assert sup.http.post("/v1/backup", headers=scoped).status_code == 403
    assert sup.http.post("/v1/backup", headers={"authorization": ""}).status_code == 401


def test_one_at_a_time_and_an_abandoned_one_leaves_nothing(sup):
    big = sup.workspace("bank") / "big"
    big.write_bytes(os.urandom(2**20) * 12)
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", sup.port))
        headers = f"Host: localhost\r\nAuthorization: Bearer {sup.token}\r\nContent-Length: 0"
        stalled.sendall(f"POST /v1/backup HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        assert sup.http.post("/v1/backup").status_code == 409
        assert sup.call("bank", "about").status_code == 200
        assert list(sup.data_dir.glob("tmp/backup-*"))
    big.unlink()
    wait_until(lambda: not list(sup.data_dir.glob("tmp/backup-*")))
    wait_until(lambda: sup.http.post("/v1/backup").status_code == 200)


def test_a_failed_backup_leaves_the_earlier_file(sup, tmp_path):
    file = tmp_path / "par.tar.gz"
    file.write_text("earlier")
    assert sup.cli("backup", file, env={"PAR_TOKEN": "par_wrong"}).returncode == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def copy_of(folder, name):
    warnings = []
    copier = files.Copier(folder, lambda path, problem: warnings.append(problem))
    return {m.name: content.read() for m, content in copier.entries(folder, name)}, warnings


def test_the_operators_own_link_is_followed(tmp_path):
    (tmp_path / "other-disk").mkdir()
    (tmp_path / "other-disk/notes").touch()
    (tmp_path / "workspaces").symlink_to("other-disk")
    entries = files.Copier(tmp_path, pytest.fail).entries(tmp_path, "workspaces")
    found = [(member.name, member.type) for member, _ in entries]
    assert found == [("workspaces", tarfile.DIRTYPE), ("workspaces/notes", tarfile.REGTYPE)]


@pytest.mark.parametrize(("writes", "warned"), [(1, False), (99, True)])
def test_a_file_that_changes_is_read_again_then_reported(tmp_path, monkeypatch, writes, warned):
    path, left, pread = tmp_path / "notes", list(range(writes)), os.pread
    path.write_text("a")

    def read_then_append(descriptor, size, offset):
        chunk = pread(descriptor, size, offset)
        if not chunk and left:
            left.pop()
            with path.open("a") as file:
                file.write("b")
        return chunk

    monkeypatch.setattr(os, "pread", read_then_append)
    copies, warnings = copy_of(tmp_path, "notes")
    assert copies == {"notes": b"abb" if warned else b"ab"}
    assert warnings == ["kept changing, so its copy may be torn"] * warned


def test_a_database_that_stays_locked_does_not_hold_up_a_backup(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_locks, "_LOCK_TIMEOUT", 0.05)
    script = (
        "import sqlite3; db = sqlite3.connect('a.db');"
        "db.executescript('PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL;"
        "CREATE TABLE t (x); INSERT INTO t VALUES (7)'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([BIN / "python", "-c", script], cwd=tmp_path, **pipes) as holder:
        holder.stdout.readline()
        copies, warnings = copy_of(tmp_path, "a.db")
        holder.communicate(b"\n")
    assert warnings == []
    for name, content in copies.items():
        (tmp_path / f"copy-{name}").write_bytes(content)
    with closing(sqlite3.connect(tmp_path / "copy-a.db")) as db:
        assert db.execute("SELECT x FROM t").fetchall() == [(7,)]


def entry(name, kind=tarfile.REGTYPE, link=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.mode = kind, link, 0o700
    return member, None


def packed(*entries):
    return b"".join(pack([entry("par.db"), *entries], {}, []))


@pytest.mark.parametrize(
    "entries",
    [
        [entry("../escaped")],
        [entry("/escaped")],
        [entry("pipe", tarfile.FIFOTYPE)],
        [entry("tmp", tarfile.SYMTYPE, "..")],
        [
            entry("workspaces", tarfile.DIRTYPE),
            entry("workspaces/up", tarfile.SYMTYPE, "../.."),
            entry("workspaces/up/escaped"),
        ],
    ],
)
def test_restore_writes_only_inside_the_folder(tmp_path, entries):
    with pytest.raises(BadBackup, match="damaged"):
        restored(packed(*entries), tmp_path / "data")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data", "lock"]


def test_restore_refuses_a_used_folder_a_newer_format_and_other_tarballs(tmp_path, monkeypatch):
    (tmp_path / "mine").write_text("kept")
    with pytest.raises(BadBackup, match="not empty"):
        restored(packed(), tmp_path)
    assert os.listdir(tmp_path) == ["mine"]
    with pytest.raises(BadBackup, match="not a PAR backup"):
        restored(gzip.compress(entry("x")[0].tobuf() + bytes(1024)), tmp_path / "other")
    with monkeypatch.context() as later:
        later.setattr(archive, "FORMAT", 2)
        newer = packed()
    with pytest.raises(BadBackup, match=r"format 2.*Upgrade PAR"):
        restored(newer, tmp_path / "newer")


def test_tar_itself_reads_a_backup():
    command = ["tar", "-xzO", archive.HEADER]
    header = subprocess.run(command, input=packed(), capture_output=True, check=True).stdout
    assert json.loads(header) == {"format": 1}


@settings(derandomize=True, database=None, max_examples=100, deadline=None)
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_any_cut_or_flipped_byte_is_noticed(where, cut):
    content = bytearray(packed(entry("a"), entry("b")))
    # Past gzip's own header, whose time and flags no checksum covers.
    position = 10 + int(where * (len(content) - 10))
    if cut:
        del content[position:]
    else:
        whole = gzip.decompress(content)
        content[position] ^= 0xFF
        with contextlib.suppress(OSError, EOFError, zlib.error):
            assume(gzip.decompress(content) != whole)  # Another way to write a run of zeros.
    with pytest.raises(BadBackup):
        list(Reader(io.BytesIO(content)))
