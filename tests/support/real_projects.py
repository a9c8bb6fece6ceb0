"""Three source distributions from the package index, each with a planted bug. For heavy tests."""

import hashlib
import io
import os
import re
import shlex
import ssl
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urljoin

import httpx

from tests.support.projects import uv


@dataclass(frozen=True)
class RealProject:
    name: str
    version: str
    sha256: str
    install: tuple[str, ...]
    """What its developers give to `pip install` before they test."""
    task: str
    """The bug, as a user would report it."""
    path: str
    right: str
    wrong: str
    """In `path`, this stands where the release has `right`. Each occurs once."""
    failing_tests: str
    """The test file that shows the bug."""
    test_command: str = "pytest -q"

    def files(self, *, planted=True):
        """By relative path: text, or bytes for what is not UTF-8."""
        files = dict(_released(self))
        assert files[self.path].count(self.right) == 1 and self.wrong not in files[self.path]
        if planted:
            files[self.path] = files[self.path].replace(self.right, self.wrong)
        return files

    def text_files(self):
        """With the bug, and without its pictures and compiled translations."""
        return {path: text for path, text in self.files().items() if isinstance(text, str)}

    def write(self, folder, changed=()):
        """Write it with the bug, and then the `changed` files over that."""
        for path, content in (self.files() | dict(changed)).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder

    def make_virtualenv(self, folder):
        """Install the project in `folder` as its developers do. Returns the variables to use it."""
        virtualenv = folder.with_name(f"{folder.name}-venv")
        if not virtualenv.exists():
            uv(folder, "venv", "--python", sys.executable, virtualenv)
            uv(folder, "pip", "install", "--python", virtualenv, *self.install)
        return {"PATH": f"{virtualenv}/bin:{os.defpath}", "PYTHONDONTWRITEBYTECODE": "1"}

    def run_tests(self, folder):
        """Run its own test command outside PAR. Returns the `CompletedProcess`."""
        command, variables = shlex.split(self.test_command), self.make_virtualenv(folder)
        return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


# A src layout built by flit. Its tests need freezegun, from requirements/tests.txt.
ITSDANGEROUS = RealProject(
    "itsdangerous",
    "2.2.0",
    "e0050c0b7da1eea53ffaf149c0cfbb5c6e2e2b69c4bef22c81fa6eb73e5f6173",
    install=("-e", ".", "-r", "requirements/tests.txt"),
    task="TimestampSigner.unsign accepts a signature that is older than max_age. Fix it.",
    path="src/itsdangerous/timed.py",
    right="age = self.get_timestamp() - ts_int",
    wrong="age = ts_int - self.get_timestamp()",
    failing_tests="tests/test_itsdangerous/test_timed.py",
)
# A flat layout with only a setup.py. It needs beautifulsoup4 and six, and does not name pytest.
MARKDOWNIFY = RealProject(
    "markdownify",
    "0.11.6",
    "009b240e0c9f4c8eaf1d085625dcd4011e12f0f8cec55dedf9ea6f7655e49bfe",
    install=("-e", ".", "pytest"),
    task="markdownify numbers an ordered list from 0, where it should begin at 1. Fix it.",
    path="markdownify/__init__.py",
    right="                start = 1\n",
    wrong="                start = 0\n",
    failing_tests="tests/test_lists.py",
)
# A src layout built by hatch. Its tests need freezegun, from the extra `tests`.
HUMANIZE = RealProject(
    "humanize",
    "4.9.0",
    "582a265c931c683a7e9b8ed9559089dea7edcf6cc95be39a3cbc2c5d5ac2bcfa",
    install=("-e", ".[tests]"),
    task="naturalsize(3000, binary=True) gives '3.0 KiB', where it should give '2.9 KiB'. Fix it.",
    path="src/humanize/filesize.py",
    right="base = 1024 if (gnu or binary) else 1000",
    wrong="base = 1024 if (gnu and binary) else 1000",
    failing_tests="tests/test_filesize.py",
)
REAL_PROJECTS = (ITSDANGEROUS, MARKDOWNIFY, HUMANIZE)


@cache
def _released(project):
    index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL")
    page = f"{(index or 'https://pypi.org/simple').rstrip('/')}/{project.name}/"
    transport = httpx.HTTPTransport(verify=ssl.create_default_context(), retries=3)
    with httpx.Client(transport=transport, follow_redirects=True, timeout=120) as client:
        listing = client.get(page).raise_for_status()
        name = re.escape(f"{project.name}-{project.version}.tar.gz")
        link = re.findall(rf'href="([^"]*{name})[#"]', listing.text)[0]
        archive = client.get(urljoin(str(listing.url), link)).raise_for_status().content
    assert hashlib.sha256(archive).hexdigest() == project.sha256
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {
            Path(*Path(member.name).parts[1:]).as_posix(): _decoded(tar.extractfile(member).read())
            for member in tar
            if member.isfile()
        }


def _decoded(data):
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data
