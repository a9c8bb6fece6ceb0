import itertools
import textwrap

import pytest

from apkg_tools.errors import PackageError
from apkg_tools.reader import read_manifest

HEAD = "name: sample\nversion: 1.0.0\nexports: [{name: greet, handler: main:greet}]\n"


@pytest.fixture
def folder_of(tmp_path):
    """Makes a valid agent's folder. `extra` starts on line 4 of agent.yaml."""
    numbers = itertools.count()

    def make(extra="", files=None, *, head=HEAD):
        folder = tmp_path / f"agent{next(numbers)}"
        defaults = {"agent.yaml": head + textwrap.dedent(extra), "main.py": "def greet(): ...\n"}
        for name, content in (defaults | (files or {})).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder

    return make


@pytest.fixture
def load(folder_of):
    return lambda *args, **options: read_manifest(folder_of(*args, **options))


@pytest.fixture
def refusal(load):
    def message(*args, **options):
        with pytest.raises(PackageError) as caught:
            load(*args, **options)
        return str(caught.value)

    return message
