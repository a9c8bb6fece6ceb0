"""Projects on a Python that is not PAR's, with real libraries from the registry."""

import pytest

from apkg_tools.errors import PackageError
from apkg_tools.package.source import check_source
from tests.support.projects import lock, pyproject, with_python313, write_files
from tests.support.supervisor import Supervisor
from tests.support.wheels import write_wheel

pytestmark = pytest.mark.heavy

MANIFEST = "name: {}\nversion: 1\nexports: [{{name: facts, handler: 'main:facts'}}]\n"
MAIN = """
import platform, subprocess, sys
from importlib import metadata, util

type Label = str

def facts() -> dict:
    code = "import par_worker, fastapi, sys; print(sys.version_info.minor)"
    return {
        "python": platform.python_version(),
        "child": subprocess.check_output([sys.executable, "-c", code], text=True).strip(),
        "versions": {found.name: found.version for found in metadata.distributions()},
        "sees_supervisor": bool(util.find_spec("par_supervisor")),
    }
"""
HATCH = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[tool.hatch.build.targets.wheel]
only-include = ["main.py"]
"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    with Supervisor(tmp_path_factory.mktemp("pythons"), env=with_python313()) as supervisor:
        yield supervisor


def test_an_old_lock_runs_on_the_python_that_its_project_requires(sup, tmp_path):
    escaped = tmp_path / "escaped"
    hook = f"import os; os.system('touch {escaped}')\n"
    (folder := tmp_path / "modern").mkdir()
    write_wheel(folder / "vendor", "hooked", "1.0", {"hook.pth": hook})
    sources = '[tool.uv.sources]\nhooked = {path = "vendor/hooked-1.0-py3-none-any.whl"}\n'
    needs = ("fastapi==0.115.6", "pydantic==2.10.4", "hooked")
    files = {
        "agent.yaml": MANIFEST.format("modern"),
        "main.py": MAIN,
        "pyproject.toml": pyproject("modern", *needs, python=">=3.12", more=HATCH + sources),
        ".python-version": "3.13\n",
    }
    lock(write_files(folder, files), env=with_python313())
    sup.deploy(folder)
    facts = sup.result("modern", "facts", {})
    assert facts["python"].startswith("3.13.") and facts["child"] == "13"
    wanted = {"fastapi": "0.115.6", "pydantic": "2.10.4", "modern": "1.0", "hooked": "1.0"}
    assert wanted.items() <= facts["versions"].items()
    assert not facts["sees_supervisor"] and "mcp" not in facts["versions"]
    assert "Permission denied" in sup.logs("modern") and not escaped.exists()


def test_code_is_checked_by_the_python_that_will_run_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", with_python313()["PATH"])
    manifest = MANIFEST.format("typed") + 'python: "3.13"'
    write_files(tmp_path, {"agent.yaml": manifest, "main.py": MAIN})
    assert check_source(tmp_path).warnings == []
    write_files(tmp_path, {"main.py": "type Label = str\ndef fact(): ..."})
    with pytest.raises(PackageError, match="Did you mean `fact`"):
        check_source(tmp_path)
    write_files(tmp_path, {"main.py": "type Label = str\ndef facts(: ..."})
    with pytest.raises(PackageError, match=r"main.py:2: not valid Python"):
        check_source(tmp_path)
