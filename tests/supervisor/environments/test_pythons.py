"""Projects on a Python that is not PAR's, with real libraries from the registry."""

import json
import os
import platform
import subprocess
import tarfile

import pytest

from apkg_tools.errors import PackageError
from apkg_tools.package.source import check_source
from tests.support.projects import (
    conda_python,
    lock,
    pyproject,
    python313,
    with_python313,
    write_files,
)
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
SERVER = """
import json, os, sys
from importlib import metadata, util
from wsgiref.simple_server import make_server

def facts(request, start):
    start("200 OK", [("Content-Type", "application/json")])
    found = {each.name: each.version for each in metadata.distributions()}
    own = {"version": found.get("own-server"), "par": bool(util.find_spec("par_worker"))}
    return [json.dumps({"minor": sys.version_info.minor, "names": sorted(found), **own}).encode()]

def serve():
    make_server("127.0.0.1", int(os.environ["PORT"]), facts).serve_forever()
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
    parts = [f"part{number}" for number in range(120)]  # Enough modules for a template.
    modules = {f"{part}.py": "" for part in parts} | {"hooked.py": f"import {', '.join(parts)}"}
    write_wheel(folder / "vendor", "hooked", "1.0", {"hook.pth": hook, **modules})
    sources = '[tool.uv.sources]\nhooked = {path = "vendor/hooked-1.0-py3-none-any.whl"}\n'
    needs = ("fastapi==0.115.6", "pydantic==2.10.4", "uvicorn==0.55.0", "protobuf<7", "hooked")
    files = {
        "agent.yaml": MANIFEST.format("modern"),
        "main.py": f"import hooked{MAIN}",
        "pyproject.toml": pyproject("modern", *needs, python=">=3.12", more=HATCH + sources),
        ".python-version": "3.13\n",
    }
    lock(write_files(folder, files), env=with_python313())
    sup.deploy(folder)
    facts = sup.result("modern", "facts", {})
    assert facts["python"].startswith("3.13.") and facts["child"] == "13"
    wanted = {"fastapi": "0.115.6", "pydantic": "2.10.4", "modern": "1.0", "hooked": "1.0"}
    assert wanted.items() <= facts["versions"].items()
    assert facts["versions"]["uvicorn"] == "0.55.0" and facts["versions"]["protobuf"] < "7"
    assert not facts["sees_supervisor"] and "mcp" not in facts["versions"]
    assert "Permission denied" in sup.logs("modern") and not escaped.exists()

    sup.act("modern", "restart")
    assert sup.status("modern")["workers"][0]["forked"]
    assert sup.result("modern", "facts", {}) == facts and not escaped.exists()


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


def test_a_command_gets_its_python_and_its_scripts_and_nothing_of_pars(sup, tmp_path):
    scripts = '[project.scripts]\nserve-facts = "main:serve"\n'
    by_git = (
        HATCH.replace('"hatchling"]', '"hatchling", "hatch-vcs"]')
        + "[tool.hatch.version]\nsource = 'vcs'\n"
    )
    project = pyproject("own-server", "six", more=scripts + by_git)
    files = {
        "agent.yaml": 'name: own-server\nversion: 2.5\npython: "3.13"\ncommand: [serve-facts]',
        "pyproject.toml": project.replace('version = "1.0"', 'dynamic = ["version"]'),
        "main.py": SERVER,
    }
    lock(write_files(tmp_path, files), env={"SETUPTOOLS_SCM_PRETEND_VERSION": "9"})
    sup.deploy(tmp_path)
    facts = sup.http.get("/agents/own-server/").json()
    assert facts == {"minor": 13, "names": ["own-server", "six"], "version": "2.5", "par": False}


def test_a_command_runs_on_a_python_too_old_for_exports(tmp_path):
    older = conda_python("3.9")
    manifest = 'name: older\nversion: 1\npython: "3.9"\ncommand: python main.py'
    files = {"agent.yaml": manifest, "main.py": SERVER + "serve()"}
    with Supervisor(tmp_path / "sup", env={"PATH": f"{os.environ['PATH']}:{older}"}) as own:
        own.deploy(write_files(tmp_path / "older", files))
        assert own.http.get("/agents/older/").json()["minor"] == 9


def test_a_missing_python_is_downloaded_where_the_operator_allows(tmp_path):
    """uv's list of downloads is replaced by one that offers conda-forge's 3.13 from a file."""
    prefix = python313().parent
    version = subprocess.check_output([prefix / "bin/python", "-V"], text=True).split()[1]
    with tarfile.open(tmp_path / "python.tar.gz", "w:gz", compresslevel=0) as archive:
        for name in (
            "bin/python3.13",
            "lib/python3.13",
            *(f"lib/{p.name}" for p in prefix.glob("lib/lib[zb]*.so*")),
        ):
            archive.add(prefix / name, f"python/{name}")
    offer = {
        **dict(zip(("major", "minor", "patch"), map(int, version.split(".")), strict=True)),
        "name": "cpython",
        "os": "linux",
        "libc": "gnu",
        "prerelease": "",
        "arch": {"family": platform.machine(), "variant": None},
        "url": (tmp_path / "python.tar.gz").as_uri(),
    }
    (tmp_path / "downloads.json").write_text(json.dumps({"offer": offer}))
    variables = {"UV_PYTHON_DOWNLOADS_JSON_URL": str(tmp_path / "downloads.json")}
    variables |= {"UV_PYTHON_PREFERENCE": "only-managed", "XDG_DATA_HOME": str(tmp_path)}
    manifest = 'name: fetched\nversion: 1\npython: "3.13"\ncommand: python main.py'
    files = {"agent.yaml": manifest, "main.py": SERVER + "serve()"}
    with Supervisor(tmp_path / "sup", "--allow-python-downloads", env=variables) as own:
        own.deploy(write_files(tmp_path / "fetched", files))
        assert own.http.get("/agents/fetched/").json()["minor"] == 13
        assert list(own.data_dir.glob("pythons/cpython-3.13.*"))
