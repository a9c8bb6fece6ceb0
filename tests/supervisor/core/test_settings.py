import dataclasses
import sqlite3
import subprocess

import pytest

from par_supervisor.cli.serve import serve
from par_supervisor.core.errors import CannotServe
from par_supervisor.core.settings import Settings
from par_supervisor.store.database import open_database
from par_supervisor.store.migrations import MIGRATIONS
from tests.support.supervisor import BIN, PortBlock, clean_environment


@pytest.mark.parametrize(
    ("host", "require_auth", "is_open"),
    [
        ("127.0.0.1", False, True),
        ("::1", False, True),
        ("localhost", False, True),
        ("127.0.0.1", True, False),
        ("0.0.0.0", False, False),
        ("::", False, False),
        ("agents.example", False, False),
        ("", False, False),
    ],
)
def test_only_loopback_is_open(host, require_auth, is_open):
    assert Settings(host=host, require_auth=require_auth).open_mode is is_open


def test_every_setting_is_a_flag_and_a_variable(monkeypatch):
    names = {field.name for field in dataclasses.fields(Settings)}
    assert {(p.name, p.envvar) for p in serve.params} == {(n, f"PAR_{n.upper()}") for n in names}
    monkeypatch.setenv("PAR_MAX_BODY", "2MB")
    monkeypatch.setenv("PAR_PACKAGES", "my agents,b.apkg")
    given = serve.make_context("serve", ["--drain-timeout", "2m"]).params
    assert (given["max_body"], given["drain_timeout"]) == (2 * 2**20, 120)
    assert given["packages"] == ("my agents", "b.apkg")


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--max-body", "12"], 2, "unit"),
        (["--tls-cert", __file__], 2, "both --tls-cert and --tls-key"),
        (["--tls-cert", __file__, "--tls-key", __file__], 1, "PEM pair"),
        (["--bundled", "codr"], 1, "no shipped agent is called 'codr'"),
        (["--packages", "missing.apkg"], 1, "missing.apkg does not exist"),
        (["--trust-key", "missing.pub"], 1, "missing.pub"),
        (["--data-dir", "crowded"], 1, "holds other files"),
    ],
)
def test_bad_flags_are_explained(tmp_path, flags, status, words):
    (tmp_path / "crowded/tmp").mkdir(parents=True)
    ports = PortBlock()
    command = [
        "serve",
        "--data-dir",
        "data",
        "--port",
        str(ports.first),
        "--bundled",
        "none",
        *flags,
    ]
    done = subprocess.run(
        [BIN / "par-supervisor", *command],
        cwd=tmp_path,
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=60,
    )
    ports.close()
    assert done.returncode == status
    assert words in done.stderr and "Traceback" not in done.stderr
    assert (tmp_path / "crowded/tmp").exists()


def test_a_database_from_a_later_release_is_left_alone(tmp_path):
    open_database(tmp_path / "par.db").close()
    db = sqlite3.connect(tmp_path / "par.db")
    assert db.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS),)
    db.execute("PRAGMA user_version = 999")
    db.close()
    with pytest.raises(CannotServe, match="Upgrade PAR"):
        open_database(tmp_path / "par.db")
