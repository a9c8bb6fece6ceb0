"""Chooses the version of each library: the project's first, then what a worker lacks."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from apkg_tools.parsing.requirements import check_requirement, requirement_name
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import StartFailed
from par_supervisor.environments import runtime_libraries
from par_supervisor.environments.environment import Libraries
from par_supervisor.environments.folders import scratch_folder
from par_supervisor.environments.python import Python
from par_supervisor.environments.uv import Progress, Uv
from par_wire.errors import AgentError
from par_wire.needs import OVERRIDES, REQUIRED

CORRECT_THEM = "Correct `dependencies` or the project's own files."
_NO_CONNECTION = "error sending request for url"
_NO_INDEX = "The package index can't be reached. Check the supervisor's network and index."


@dataclass(frozen=True)
class Resolution:
    pins: list[str]
    install: list[str]
    """The pins to install, with their hashes. The runtime has the others."""
    own_versions: bool
    """Whether a worker needs other versions than the template has loaded."""


@dataclass
class Resolver:
    """For one environment. `earlier` is what it held before, and is kept where it still fits."""

    uv: Uv
    data: DataFolder
    python: Python
    earlier: Sequence[str]
    progress: Progress

    async def resolve(self, libraries: Libraries, needs: Sequence[str]) -> Resolution:
        """`needs` are the worker's, or none if no worker will use the environment."""
        shares_runtime = bool(needs) and self.python.is_own
        loaded = await asyncio.to_thread(runtime_libraries.template_pins) if shares_runtime else []
        pins = _by_name(libraries.locked)
        if libraries.wanted:
            self.progress(f"Resolving {summary(libraries.wanted)}")
            asked = replace(libraries, constraints=[*libraries.constraints, *_versions(pins)])
            beside_template = replace(asked, constraints=[*asked.constraints, *loaded])
            fitting = await self._from_wheels(beside_template) if loaded else None
            pins = (fitting or await self._compile(asked)) | pins
        differs = any(pins.get(name, pin) != pin for name, pin in _by_name(loaded).items())
        own_versions = bool(needs) and (differs or not shares_runtime)
        if own_versions:
            pins = await self._beneath(pins, needs) | pins
        hashed = {pin: _hash_flags(pin, libraries) for pin in sorted(pins.values())}
        exact = {*libraries.locked, *(pin for pin, flags in hashed.items() if flags)}
        own = {*exact, *(runtime_libraries.additions(hashed) if shares_runtime else hashed)}
        install = [pin + flags for pin, flags in hashed.items() if pin in own]
        return Resolution(list(hashed), install, own_versions)

    async def _beneath(self, pins: dict[str, str], needs: Sequence[str]) -> dict[str, str]:
        """What a worker needs and the project lacks, at versions that suit the project's."""
        for required in map(Requirement, REQUIRED):
            pin = pins.get(canonicalize_name(required.name), "")
            if (version := _version(pin)) and not required.specifier.contains(version, True):
                raise StartFailed(
                    f"It has {pin}, but every worker needs {required}. Allow such a version, "
                    "or run the program as a `command`.",
                    "install_failed",
                )
        lacking = [need for need in needs if requirement_name(need) not in pins]
        return await self._compile(Libraries(lacking, [], {}, _versions(pins), list(OVERRIDES)))

    async def _compile(self, libraries: Libraries) -> dict[str, str]:
        """From wheels if it can be. Otherwise confined, as reading a source may run its code."""
        if (pins := await self._from_wheels(libraries)) is not None:
            return pins
        async with scratch_folder(self.data) as scratch:
            result = await self.uv.run_confined(
                *self._arguments(libraries, scratch),
                scratch=scratch,
                read=self.python.readable,
                write=[scratch / "out"],
            )
            if result.problem:
                raise StartFailed(
                    f"Its dependencies can't be resolved: uv {result.problem}. {CORRECT_THEM}",
                    "install_failed",
                    result.output,
                )
            return _read_pins(scratch, self.uv.index_only)

    async def _from_wheels(self, libraries: Libraries) -> dict[str, str] | None:
        every = [*libraries.wanted, *libraries.constraints, *libraries.overrides]
        if any(map(is_from_git, every)):
            return None
        async with scratch_folder(self.data) as scratch:
            arguments = (*self._arguments(libraries, scratch), "--no-build")
            by_url = any("@" in requirement for requirement in every)
            status, output = await self.uv.run(*arguments, cwd=scratch, by_url=by_url)
            if status != 0 and self.uv.index_only and _NO_CONNECTION in output:
                # No requirement is at fault, so the agent may go on without an environment.
                raise AgentError("install_unavailable", f"{_NO_INDEX} uv says:\n{output}", 503)
            return _read_pins(scratch, self.uv.index_only) if status == 0 else None

    def _arguments(self, libraries: Libraries, scratch: Path) -> list[str]:
        # uv keeps the versions that it finds in its output file, where they fit.
        installed = {n: f"{n}=={v}" for n, v in runtime_libraries.installed_versions().items()}
        (scratch / "out").mkdir()
        for name, lines in {
            "wanted.in": libraries.wanted,
            "constraints.txt": libraries.constraints,
            "overrides.txt": libraries.overrides,
            "out/resolved.txt": (installed | _by_name(self.earlier)).values(),
        }.items():
            (scratch / name).write_text("\n".join(lines))
        return [
            *("pip", "compile", "wanted.in", "-o", "out/resolved.txt", "--no-sources"),
            *("--constraints", "constraints.txt", "--overrides", "overrides.txt"),
            *("--quiet", "--no-header", "--no-annotate", "--python", self.python.executable),
        ]


def is_from_git(requirement: str) -> bool:
    return bool(re.search(r"@\s*git\+", requirement, re.IGNORECASE))


def summary(requirements: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(requirement.partition(" --hash")[0] for requirement in requirements[:most])
    return shown + (f" and {len(requirements) - most} more" if len(requirements) > most else "")


def _read_pins(scratch: Path, index_only: bool) -> dict[str, str]:
    """Checked like a package's own list, since a dependency or its build had a say in it."""
    path = scratch / "out/resolved.txt"
    try:
        if path.is_symlink() or not path.is_file():
            raise ValueError("A build replaced uv's result.")
        lines = [line.strip() for line in path.read_text().splitlines()]
        pins = [line.removesuffix("\\").strip() for line in lines if line and line[0] not in "-#"]
        for pin in pins:
            check_requirement(pin.replace("$", "%24"))  # Installs by URL have no password to fill.
            if index_only and "@" in pin:  # The supervisor itself would fetch it.
                raise ValueError("it is given by URL, and only the package index is used here.")
        return _by_name(runtime_libraries.without_par(pins))
    except ValueError as error:
        raise StartFailed(f"A dependency is refused: {error}", "install_failed") from None


def _by_name(pins: Iterable[str]) -> dict[str, str]:
    return {requirement_name(pin): pin for pin in pins}


def _version(pin: str) -> str:
    return "" if "@" in pin else pin.partition("==")[2]


def _versions(pins: dict[str, str]) -> list[str]:
    return [pin for pin in pins.values() if _version(pin)]


def _hash_flags(pin: str, libraries: Libraries) -> str:
    """The hashes that were given for this pin, or for a requirement that it meets."""
    digests = libraries.hashes.get(pin, [])
    if not digests and pin not in libraries.locked:
        name, version = requirement_name(pin), _version(pin)
        for text, given in libraries.hashes.items():
            if requirement_name(text) == name:
                meets = not version or Requirement(text).specifier.contains(version, True)
                digests = [*digests, *(given if meets else ())]
    return "".join(f" --hash={digest}" for digest in digests)
