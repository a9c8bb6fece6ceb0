"""Installs a project editable, in a copy, and then points that install at the real files."""

import asyncio
import re
from collections.abc import Sequence
from pathlib import Path

from apkg_tools.errors import PackageError
from apkg_tools.parsing.units import format_size
from par_supervisor.core.data_folder import remove_tree
from par_supervisor.core.errors import StartFailed
from par_supervisor.environments.folders import (
    finish_in_thread,
    link_files,
    mark_complete,
    write_new,
)
from par_supervisor.environments.installer import Installer
from par_supervisor.environments.on_demand.sources import files_in
from par_supervisor.environments.project import VERSION_VARIABLES, built_requirements
from par_supervisor.environments.python import OWN_PYTHON
from par_supervisor.system.jobs import JobResult
from par_supervisor.system.programs import SYSTEM_PATH

GENERATED = "generated"
_ORIGIN = "par-origin"
_LARGEST_BUILD = 2**30
_LARGEST_GENERATED = 128 * 2**20  # The agent reads these files.
_LARGEST_POINTER = 2**20  # Of the files with which an editable install finds the sources.
_LEFTOVERS = re.compile(r"(^|/)(build|__pycache__|\.eggs|[^/]*\.egg-info)/")


async def build(
    installer: Installer, top: Path, local: Sequence[Path], backends: Path, folder: Path
) -> None:
    """Fill `folder`. `backends` is an environment with what the builds say that they need."""
    scratch, built = top.parent, top.parent / "built"
    lines = [f"-e {path.as_uri()}" if path.is_dir() else path.as_uri() for path in local]
    (scratch / "pins.txt").write_text("\n".join(lines))
    before = await asyncio.to_thread(files_in, top)
    variables = dict.fromkeys(VERSION_VARIABLES, await asyncio.to_thread(_released_version, top))

    async def attempt(backends: Path | None) -> JobResult:
        await installer.create(built, OWN_PYTHON)
        found = {}
        if backends:
            found["PYTHONPATH"] = str(OWN_PYTHON.site_packages(backends))
            found["PATH"] = f"{backends}/bin:{SYSTEM_PATH}"
        return await installer.uv.run_confined(
            *("pip", "install", "--no-deps", "--no-sources", "--requirements", "pins.txt"),
            *("--python", str(built), *(["--no-build-isolation"] if backends else [])),
            scratch=scratch,
            read=[str(backends)] if backends else [],
            write=[built, top],
            offline=backends is not None,
            extra_variables=variables | found,
        )

    # With its backends at hand, a build needs neither the network nor the index's password.
    # But a backend may ask for more once it runs, and then uv must fetch that.
    results = [await attempt(backends)]
    if results[0].problem:
        results.append(await attempt(None))
    if results[-1].problem:
        output = results[0].output.replace(f"file://{top}", ".").replace(f"{top}/", "")
        summary = f"The project can't be built: uv {results[0].problem}."
        raise StartFailed(summary, "install_failed", output)
    await finish_in_thread(lambda: _keep(top, before, built, folder))


def _keep(top: Path, before: set[Path], built: Path, folder: Path) -> None:
    remove_tree(folder)
    for part in ("lib", "bin"):
        if not (built / part).is_symlink():
            link_files(built / part, folder / part)
    OWN_PYTHON.site_packages(folder).mkdir(parents=True, exist_ok=True)
    link_files(top, folder / GENERATED)
    for path in files_in(folder / GENERATED):
        if path in before or _LEFTOVERS.search(path.as_posix()):
            (folder / GENERATED / path).unlink()
    for kept, where, limit in (
        (folder / GENERATED, "among its sources", _LARGEST_GENERATED),
        (folder, "in all", _LARGEST_BUILD),
    ):
        if sum((kept / path).stat().st_size for path in files_in(kept)) > limit:
            remove_tree(folder)
            raise PackageError(
                f"The project's build left over {format_size(limit)} {where}. Have it write less."
            )
    write_new(folder / _ORIGIN, bytes(top))
    mark_complete(folder, OWN_PYTHON.site_packages(folder))


def requirements_of(folder: Path, top: Path) -> dict[str, list[str]]:
    """What each project in this build needs, by its URL under `top`."""
    origin = Path((folder / _ORIGIN).read_text()).as_uri()
    found = built_requirements(OWN_PYTHON.site_packages(folder))
    return {url.replace(origin, top.as_uri(), 1): needs for url, needs in found.items()}


def add_project(environment: Path, built: Path | None, project: str) -> None:
    """Have an environment import the files in `project`, ahead of any library of the same name."""
    site_packages = OWN_PYTHON.site_packages(environment)
    roots = [] if built else [f"{project}/src", f"{project}/lib"]
    if built:
        link_files(built, environment)
        origin, own = (built / _ORIGIN).read_bytes(), OWN_PYTHON.site_packages(built)
        for path in filter(Path.is_file, [*own.glob("*.pth"), *own.glob("*.py")]):
            if path.stat().st_size > _LARGEST_POINTER:
                continue
            text = path.read_bytes().replace(origin, project.encode())
            write_new(site_packages / path.name, text)
            lines = text.decode(errors="replace").splitlines() if path.suffix == ".pth" else []
            roots += [line for line in lines if line.startswith(project)]
    # Python reads this file first, while site-packages is still the last entry of the path.
    paths = ascii(list(dict.fromkeys([*roots, project])))
    write_new(site_packages / "00-project.pth", f"import sys; sys.path[-1:-1] = {paths}\n".encode())


def _released_version(top: Path) -> str:
    """A copy has no git history. A source distribution says what its version was."""
    text = (top / "PKG-INFO").read_text("utf-8", "replace") if (top / "PKG-INFO").is_file() else ""
    found = re.search(r"^Version: ([\w.+!-]+)$", text, re.MULTILINE)
    return found[1] if found else "0"
