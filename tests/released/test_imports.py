"""Whatever a release's packages import from PAR is still there, used in a test or not."""

import inspect
import re
import tarfile
from pathlib import Path

import pytest

# A pattern and not the syntax tree, to find the imports in templates and in generated code too.
IMPORT = re.compile(
    r"from ((?:par_worker|apkg_tools)[\w.]*) import (\([^)]*\)|[\w, ]+)"
    r"|\bimport (?:par_worker|apkg_tools)[\w.]*"
)
# What the manual and `apkg init` of 7583088 import, and none of its packages does.
MANUAL = """
from par_worker.protos.agent_pb2 import InvokeRequest
from par_worker.protos.agent_pb2_grpc import AgentStub
from par_worker.testing import TestAgent
"""


def released_sources():
    yield "the manual", MANUAL
    for archive in sorted(Path(__file__).parent.glob("*/data.tar.gz")):
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and "/code/" in member.name:
                    text = tar.extractfile(member).read().decode(errors="replace")
                    yield f"{archive.parent.name}: {member.name.partition('/code/')[2]}", text


def missing_from(source):
    """The imports that fail today, and what is read from an imported module but is not in it."""
    missing = []
    for found in IMPORT.finditer(source):
        imported = {}
        try:
            exec(found[0], imported)
        except ImportError:
            missing.append(found[0])
        for alias, module in imported.items():
            if found[1] and inspect.ismodule(module):
                used = re.findall(rf"(?<![\w.]){alias}\.(\w+)", source)
                missing += [f"{alias}.{name}" for name in used if not hasattr(module, name)]
    return missing


def test_every_released_import_still_works():
    sources = [(name, text) for name, text in released_sources() if IMPORT.search(text)]
    assert "7583088: par_builder/generation/session.py.tmpl" in dict(sources)
    assert [(name, lost) for name, text in sources if (lost := missing_from(text))] == []


@pytest.mark.parametrize(
    ("source", "lost"),
    [
        ("import par_worker.gone", "import par_worker.gone"),
        ('CODE = "from apkg_tools.errors import Gone"', "from apkg_tools.errors import Gone"),
        ("from par_worker import sandbox\nsandbox.confine(sandbox.Gone())", "sandbox.Gone"),
    ],
)
def test_a_lost_module_or_name_is_noticed(source, lost):
    assert missing_from(source) == [lost]
