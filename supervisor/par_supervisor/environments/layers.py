"""The environment of a version that builds its own package.

It is a layer: a virtual environment with the built parts alone, which falls back on its libraries'
environment. Versions with the same libraries can then share a template. Some code expects
everything in one site-packages, so where a layer is unsafe or gains nothing, the folder gets hard
links to the libraries' files instead.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

from apkg_tools.manifest import Manifest
from par_supervisor.environments.environment import Environment
from par_supervisor.environments.folders import link_files, write_new
from par_supervisor.environments.installer import RUNTIME_FOLDER
from par_supervisor.environments.libraries import located

_FALL_BACK = "par-libraries.pth"
_PLUGIN_GROUP = re.compile(rb"^\s*\[(?!(console|gui)_scripts\])", re.MULTILINE)


def add_built(folder: Path, built: Path, libraries: Environment, manifest: Manifest) -> None:
    """Fill the new virtual environment `folder`."""
    python, beneath = libraries.python, libraries.path
    can_fork = not (manifest.serves_itself or manifest.runs_program)
    is_layer = can_fork and _stands_apart(built, libraries) and not _has_native_scripts(libraries)
    if beneath:
        left_out = (python.site_packages(beneath), beneath / RUNTIME_FOLDER) if is_layer else ()
        link_files(beneath, folder, left_out)
    link_files(built, folder)
    if is_layer:
        paths = [str(python.site_packages(beneath))] if beneath else []
        lines = "".join(f"import site; site.addsitedir({path!r})\n" for path in paths)
        write_new(python.site_packages(folder) / _FALL_BACK, lines.encode())


def with_built(folder: Path, libraries: Environment) -> Environment:
    """The environment in a folder that `add_built` has filled."""
    found, site_packages = located(libraries, folder), libraries.python.site_packages(folder)
    if not (site_packages / _FALL_BACK).is_file():
        return found
    listings = filter(Path.is_file, site_packages.glob("*.dist-info/entry_points.txt"))
    return replace(
        found,
        modules=found.modules | libraries.modules,
        libraries=libraries,
        has_plugins=any(_PLUGIN_GROUP.search(path.read_bytes()) for path in listings),
    )


def _stands_apart(built: Path, libraries: Environment) -> bool:
    """Not if it adds to a library's package, or has a .pth file, which runs before any import."""
    names = set(os.listdir(libraries.python.site_packages(built))) - {"__pycache__"}
    modules = {name.partition(".")[0] for name in names}
    return modules.isdisjoint(libraries.modules) and not any(it.endswith(".pth") for it in names)


def _has_native_scripts(libraries: Environment) -> bool:
    """auditwheel moves these to NAME.scripts, which its wrappers seek in one site-packages only."""
    folder = libraries.path
    return folder is not None and any(libraries.python.site_packages(folder).glob("*.scripts"))
