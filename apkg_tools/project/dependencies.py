"""Follows a project's dependencies through the local projects among them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from apkg_tools.layout import OWN_DISTRIBUTION, PYPROJECT_FILE, REQUIREMENTS_FILE
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.requirements import LocalPath, RequirementFiles, check_requirement
from apkg_tools.project.folder import Project
from apkg_tools.project.pyproject import Source

NOT_LOCAL = "is not a Python project or a wheel. Give the relative path of one."


@dataclass
class Dependencies:
    """What a project needs at run time. Dependency groups, such as `dev`, are left out."""

    project: Project
    applies: Callable[[Marker, str], bool] = lambda marker, extra: True
    """Whether a marker holds, given an extra. By default all do, as on some machine each may."""
    built: Callable[[Path], Sequence[str]] = lambda path: ()
    """The requirements of a local project that states them only once it is built."""
    local: dict[Path, bool] = field(default_factory=dict)
    """Local projects and archives, and whether each is to be installed."""
    remote: list[str] = field(default_factory=list)
    """Requirements to download."""
    _seen: set[tuple[Path, str]] = field(default_factory=set)

    def follow(self, listed: RequirementFiles | None = None) -> "Dependencies":
        """Start from the project, and from the paths in its requirements.txt."""
        project = self.project
        self._visit(project.folder, (), project.own.is_package)
        if project.own.project is None:  # A workspace with no project of its own is its members.
            for member in project.members(project.folder).values():
                self._visit(member, (), project.pyproject(member).is_package)
        for line in listed.paths if listed else ():
            self._add_line(line, project.about(project.folder / REQUIREMENTS_FILE))
        return self

    def _add_line(self, line: LocalPath, findings: Findings) -> None:
        try:
            if (path := self.project.locate(self.project.folder, line.path)) is None:
                report = findings.warn if line.editable else findings.error
                report("", f"the local path {line.path!r} {NOT_LOCAL}")
            elif not line.marker or self.applies(Marker(line.marker), ""):
                self._visit(path, line.extras, True)
        except ValueError as error:
            findings.error(line.path, str(error))

    def _visit(self, path: Path, extras: Iterable[str], install: bool) -> None:
        self.local[path] = install or self.local.get(path, False)
        findings = self.project.about(path / PYPROJECT_FILE)
        for extra in ("", *map(canonicalize_name, extras)):
            if (path, extra) in self._seen:
                continue
            self._seen.add((path, extra))
            for text in self._stated(path, extra):
                try:
                    self._add(path, Requirement(check_requirement(text)), extra, findings)
                except ValueError as error:
                    findings.error("project.dependencies", str(error))

    def _stated(self, path: Path, extra: str) -> Sequence[str]:
        pyproject = self.project.pyproject(path)
        metadata, uv = pyproject.project, pyproject.tool.uv
        if metadata and pyproject.is_static:
            optional = {canonicalize_name(k): v for k, v in metadata.optional_dependencies.items()}
            return optional.get(canonicalize_name(extra), []) if extra else metadata.dependencies
        # Any local source may turn out to be needed, and it must be there before the build.
        local = [name for name, of in uv.sources.items() if any(s.path or s.workspace for s in of)]
        return [*(metadata.dependencies if metadata else ()), *local, *self.built(path)]

    def _add(self, owner: Path, need: Requirement, extra: str, findings: Findings) -> None:
        name, project = canonicalize_name(need.name), self.project
        if name == OWN_DISTRIBUTION or (need.marker and not self.applies(need.marker, extra)):
            return
        metadata = project.pyproject(owner).project
        if metadata and canonicalize_name(metadata.name) == name:  # As in all = ["own[a,b]"].
            self._visit(owner, need.extras, False)
            return
        root = project.workspace_root(owner)
        sources = self._sources(owner, name) or self._sources(root, name)
        base = owner if self._sources(owner, name) else root
        key = f"tool.uv.sources.{name}"
        for source in sources or [Source()]:
            if source.workspace and (member := project.members(root).get(name)):
                self._visit(member, need.extras, project.pyproject(member).is_package)
            elif source.workspace:
                findings.error(key, "the workspace has no such member. Add it to `members`.")
            elif source.path and (path := project.locate(base, source.path)):
                chosen = (source.package, project.pyproject(path).tool.uv.package)
                self._visit(path, need.extras, next((c for c in chosen if c is not None), True))
            elif source.path:
                findings.error(key, f"{source.path!r} {NOT_LOCAL}")
            else:
                self.remote.append(_to_download(need, source))

    def _sources(self, folder: Path, name: str) -> list[Source]:
        return [
            source
            for key, sources in self.project.pyproject(folder).tool.uv.sources.items()
            for source in sources
            if canonicalize_name(key) == name
            and (not source.marker or self.applies(Marker(source.marker), ""))
        ]


def _to_download(need: Requirement, source: Source) -> str:
    named = re.split(r"[^\w.,\[\]-]", str(need))[0]  # With its extras.
    url = source.remote_url() or need.url
    return check_requirement(f"{named} @ {url}" if url else f"{named}{need.specifier}")
