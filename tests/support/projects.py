"""Python projects for tests: their files, their locks, and a Python that is not PAR's."""

import contextlib
import fcntl
import json
import os
import subprocess
from pathlib import Path

import psutil
from uv import find_uv_bin

REPO = Path(__file__).parents[2]
UV_BUILD = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'


def conda_python(version):
    """The bin folder of conda-forge's Python 3.9, 3.13 or 3.14. For heavy tests."""
    folder = f".venv-python{version.replace('.', '')}/bin"
    with open(REPO / "Makefile") as makefile:
        fcntl.flock(makefile, fcntl.LOCK_EX)  # Tests run side by side.
        subprocess.run(["make", "-s", "-C", REPO, f"{folder}/python{version}"], check=True)
    return REPO / folder


def python313():
    return conda_python("3.13")


def with_python313():
    """Variables under which uv finds it."""
    return {"PATH": f"{os.environ['PATH']}:{python313()}"}


def pyproject(name, *dependencies, python=">=3.11", more=""):
    return (
        f'[project]\nname = "{name}"\nversion = "1.0"\nrequires-python = "{python}"\n'
        f"dependencies = {json.dumps(dependencies)}\n{more}"
    )


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def uv(folder, *arguments, env=None):
    command = [find_uv_bin(), *map(str, arguments), "--quiet", "--no-python-downloads"]
    subprocess.run(command, cwd=folder, env=os.environ | (env or {}), check=True)


def lock(folder, *flags, env=None):
    """Run `uv lock`. For a project that needs 3.13, pass `env=with_python313()`."""
    uv(folder, "lock", *flags, env=env)


def is_fork(sup, name):
    """A fork has the template's libraries at the same addresses."""
    templates = []
    for child in psutil.Process(sup.process.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):  # Tools come and go.
            if "template" in child.cmdline()[0]:
                templates.append(child)
    template = min(templates, key=psutil.Process.create_time)  # An agent's own may come later.
    worker = psutil.Process(sup.status(name)["workers"][0]["pid"])
    first, second = (
        next(m.addr for m in p.memory_maps(grouped=False) if "pydantic_core" in m.path)
        for p in (template, worker)
    )
    return first == second
