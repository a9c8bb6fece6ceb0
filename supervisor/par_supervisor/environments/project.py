"""Works out what a package's project needs, and builds its local parts, in a copy of it."""

import asyncio
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging.version import InvalidVersion, Version

from apkg_tools.errors import PackageError
from apkg_tools.layout import MANIFEST_FILE, PYPROJECT_FILE, UV_LOCK_FILE
from apkg_tools.manifest import Manifest
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.requirements import RequirementFiles, check_requirement, requirement_name
from apkg_tools.parsing.text_files import LOCK_LIMIT, read_text
from apkg_tools.project.carried import lay_out
from apkg_tools.project.dependencies import Dependencies
from apkg_tools.project.folder import Project
from apkg_tools.project.python import wanted_python
from par_supervisor.core.errors import StartFailed
from par_supervisor.environments import locks
from par_supervisor.environments.environment import Libraries
from par_supervisor.environments.installer import Installer
from par_supervisor.environments.python import MissingPython, Python
from par_supervisor.environments.runtime_libraries import without_par
from par_supervisor.environments.uv import Progress

# A package has no git history. These give a version to the backends that would look there for one.
VERSION_VARIABLES = (
    *("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION"),
    *("POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS"),
)


class BuildFailed(StartFailed):
    """A local project can't be built."""


@dataclass
class ProjectCopy:
    """Call `open`, then `prepare`. Both raise PackageError for a fault in the project's files."""

    installer: Installer
    scratch: Path
    manifest: Manifest
    overridden: Sequence[str]
    """The operator's own `dependencies`. They replace the project's, locked or not."""
    progress: Progress
    findings: Findings = field(default_factory=lambda: Findings(MANIFEST_FILE))

    @property
    def built(self) -> Path:
        """After `prepare`, its local projects as installed, if it has any."""
        return self.scratch / "local"

    def open(self, package: Path) -> str:
        """Copy the package. Returns the versions of Python that may run it."""
        top = self.scratch / "sources"
        self._project = Project(lay_out(package, top), self.findings, top)
        self._listed = RequirementFiles(self._project.folder, self.findings)
        versions = wanted_python(self._project, dict(self.manifest), self.findings)
        self.findings.raise_errors()
        project = self._project
        files = (project.folder / PYPROJECT_FILE, project.root / PYPROJECT_FILE, project.lock)
        for path in filter(project.has_file, filter(None, files)):  # Builds can't read a BOM.
            path.write_text(read_text(path, project.about(path), LOCK_LIMIT), "utf-8")
        return versions

    async def prepare(self, python: Python) -> Libraries:
        """Build its local projects, and say what they need."""
        project = self._project
        first = await asyncio.to_thread(self._follow, python, {})
        local = [path for path, install in first.local.items() if install]
        lock, checked = None, False
        if project.lock and project.lock.name == UV_LOCK_FILE:
            lock, checked = await locks.read_uv_lock(self.installer.uv, project, python)
            local = lock.local
        elif project.lock:
            lock = await asyncio.to_thread(locks.read_pylock, project, python)
            local = list(dict.fromkeys([*lock.local, *local]))
        self.findings.raise_errors()
        settings = project.pyproject(project.root).tool.uv
        stated = self._follow(python, await self._build(local, python) if local else {}).remote
        own = self.manifest.dependencies
        constraints = self._checked(settings.constraint_dependencies)
        overrides = self._checked(settings.override_dependencies)
        if lock is None:
            listed = self._listed
            return Libraries(
                wanted=without_par({*own, *self._kept(stated)}),
                hashes={text: listed.hashes[text] for text in self._kept(listed.hashes)},
                constraints=self._kept([*listed.constraints, *constraints]),
                overrides=self._kept(overrides),
            )
        if not checked:
            locks.check_meets(project, lock, stated, excused=overrides)
        # A requirements.txt beside a lock is for other tools.
        extra = {*own}.difference(self._listed.requirements).union(self.overridden)
        hashes = {pin: lock.pins[pin] for pin in without_par(self._kept(lock.pins))}
        return Libraries(without_par(extra), list(hashes), hashes)

    def is_lock_refusal(self, error: Exception) -> bool:
        """Whether this error may mean that the lock is stale, or that a hash in it is wrong."""
        is_other = isinstance(error, PackageError | MissingPython | BuildFailed)
        return not is_other and self._project.lock is not None

    def listed_only(self, package: Path) -> Libraries:
        """What `dependencies` and requirements.txt ask for, without the project's other files."""
        listed = RequirementFiles(package, Findings(MANIFEST_FILE))
        return Libraries(
            wanted=without_par(self.manifest.dependencies),
            hashes={text: listed.hashes[text] for text in self._kept(listed.hashes)},
            constraints=self._kept(listed.constraints),
        )

    def _follow(self, python: Python, built: dict[str, list[str]]) -> Dependencies:
        found = Dependencies(
            self._project, python.applies, lambda path: built.get(path.as_uri(), [])
        )
        found.follow(None if self._project.lock else self._listed)
        self.findings.raise_errors()
        return found

    async def _build(self, local: list[Path], python: Python) -> dict[str, list[str]]:
        """Returns each one's requirements, by the URL of its source."""
        project = self._project
        names = [own.name if (own := project.pyproject(p).project) else p.name for p in local]
        self.progress(f"Building {', '.join(names)}")
        urls = [path.as_uri() for path in local]
        variables = dict.fromkeys(VERSION_VARIABLES, _as_version(self.manifest.version))
        result = await self.installer.build(
            urls, self.scratch, self.built, python, [project.top], variables
        )
        if result.problem:
            raise BuildFailed(
                f"The project can't be built: uv {result.problem}. Correct it, or if it needs no "
                f"install, set `package = false` under [tool.uv] in {PYPROJECT_FILE}.",
                "install_failed",
                result.output.replace(f"file://{project.top}/", ""),
            )
        await self.installer.compile(self.built, python)
        return await asyncio.to_thread(built_requirements, python.site_packages(self.built))

    def _checked(self, requirements: list[str]) -> list[str]:
        try:
            return [check_requirement(text) for text in requirements]
        except ValueError as error:
            raise PackageError(f"{PYPROJECT_FILE}: tool.uv: {error}") from None

    def _kept(self, requirements: Iterable[str]) -> list[str]:
        replaced = set(map(requirement_name, self.overridden))
        return [text for text in requirements if requirement_name(text) not in replaced]


def _as_version(text: str) -> str:
    try:
        return str(Version(text))
    except InvalidVersion:
        return "0"


def built_requirements(site_packages: Path) -> dict[str, list[str]]:
    try:
        return {
            json.loads(origin)["url"].rstrip("/"): found.requires or []
            for found in metadata.distributions(path=[str(site_packages)])
            if (origin := found.read_text("direct_url.json"))
        }
    except (ValueError, KeyError, TypeError, AttributeError):
        raise PackageError("The project's build left metadata that can't be read.") from None
