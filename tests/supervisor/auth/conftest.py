"""Every test here runs under a root supervisor and under an ordinary user's."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import as_nobody
from tests.support.supervisor import BIN, Supervisor

USERS = ["root", "user"] if os.geteuid() == 0 else ["user"]


@pytest.fixture(scope="module", params=USERS)
def user(request):
    return request.param


@pytest.fixture(scope="module")
def supervisor_for(user):
    """Makes Supervisors that run as that user, each in a folder that the user owns."""
    folders = []

    def make(*flags, **options):
        folders.append(folder := Path(tempfile.mkdtemp(prefix="par-test-")))
        if user == "user" and os.geteuid() == 0:
            os.chown(folder, as_nobody.NOBODY, as_nobody.NOBODY)
            options["command"] = [sys.executable, as_nobody.__file__, str(BIN / "par-supervisor")]
        return Supervisor(folder, *flags, **options)

    yield make
    for folder in folders:
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    """Makes a copy of the probe agent under another name, with more manifest lines."""

    def make(name, extra=""):
        folder = tmp_path_factory.mktemp(name)
        shutil.copy(Path(__file__).with_name("probe") / "main.py", folder)
        exports = [
            f"{{name: {it}, handler: 'main:{it}'}}" for it in ("attempt", "who", "relay", "leak")
        ]
        (folder / "agent.yaml").write_text(
            f"name: {name}\nversion: 1.0.0\napp: main:app\n"
            f"exports: [{', '.join(exports)}]\n{extra}\n"
        )
        return folder

    return make
