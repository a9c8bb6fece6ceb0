"""A confined job's script: has a project's backend make an editable wheel, and unpacks that.

It runs in the project's folder, on the Python of an environment that holds the backend, so it uses
only the standard library. uv can do the same, but not before Linux 5.19: there, Landlock refuses
to move a file from one folder to another.
"""

import errno
import importlib
import json
import os
import shutil
import sys
import tempfile
import tomllib
import zipfile
from functools import reduce
from importlib import metadata
from pathlib import Path
from typing import Any

_DEFAULT_BACKEND = "setuptools.build_meta:__legacy__"
# sh runs the second line, and Python takes it for a string.
_SCRIPT = """#!/bin/sh
'''exec' "$(dirname -- "$0")/python" "$0" "$@" #'''
import sys
from importlib.metadata import EntryPoint
if __name__ == "__main__":
    sys.exit(EntryPoint("", {target!r}, "").load()())
"""


def main(site_packages: Path, scripts: Path) -> None:
    project, settings = Path.cwd(), Path("pyproject.toml")
    given = tomllib.loads(settings.read_text("utf-8-sig")) if settings.is_file() else {}
    system = given.get("build-system", {})
    sys.path[:0] = map(os.path.abspath, system.get("backend-path", ()))
    _copy_where_moving_fails()
    module, _, inner = system.get("build-backend", _DEFAULT_BACKEND).partition(":")
    backend: Any = reduce(getattr, filter(None, inner.split(".")), importlib.import_module(module))
    wheels = tempfile.mkdtemp()
    with zipfile.ZipFile(Path(wheels, backend.build_editable(wheels))) as wheel:
        wheel.extractall(site_packages)
        [info] = {name.partition("/")[0] for name in wheel.namelist() if ".dist-info/" in name}
    origin = {"url": project.as_uri(), "dir_info": {"editable": True}}
    (site_packages / info / "direct_url.json").write_text(json.dumps(origin))
    python = _SCRIPT.partition("import sys")[0].encode()
    for path in site_packages.glob("*.data/scripts/*"):
        _write_script(scripts / path.name, path.read_bytes().replace(b"#!python\n", python, 1))
    for entry in metadata.Distribution.at(site_packages / info).entry_points:
        if entry.group in ("console_scripts", "gui_scripts"):
            _write_script(scripts / entry.name, _SCRIPT.format(target=entry.value).encode())


def _write_script(path: Path, content: bytes) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o755)) as file:
        file.write(content)


def _copy_where_moving_fails() -> None:
    """Backends move their results into place."""
    replace = os.replace

    def move(source: Any, target: Any, **options: Any) -> None:
        try:
            replace(source, target, **options)
        except OSError as error:
            if error.errno != errno.EXDEV or not os.path.isfile(source):
                raise
            shutil.copy(source, target)
            os.unlink(source)

    os.rename = os.replace = move  # type: ignore[assignment]


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
