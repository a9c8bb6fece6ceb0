"""What PAR needs to know of uv.lock and pylock.toml."""
# ruff: noqa: RUF012  (pydantic copies each default)

from collections.abc import Iterator
from typing import Self

from pydantic import model_validator

from apkg_tools.parsing.requirements import check_hash, check_requirement
from apkg_tools.project.toml import Table


class _UvSource(Table):
    registry: str | None = None
    editable: str | None = None
    directory: str | None = None
    virtual: str | None = None
    path: str | None = None


class _UvPackage(Table):
    source: _UvSource


class _Cutoff(Table):
    timestamp: str
    span: str | None = None


class _UvOptions(Table):
    resolution_mode: str | None = None
    prerelease_mode: str | None = None
    fork_strategy: str | None = None
    exclude_newer: str | None = None
    exclude_newer_span: str | None = None
    exclude_newer_package: dict[str, str | bool | _Cutoff] = {}


class UvLock(Table):
    version: int
    options: _UvOptions = _UvOptions()
    package: list[_UvPackage] = []

    def local_paths(self) -> list[str]:
        """Every local project and archive in it, relative to the lock."""
        sources = (package.source for package in self.package)
        return [path for s in sources if (path := s.editable or s.directory or s.virtual or s.path)]

    def flags(self) -> Iterator[str]:
        """The indexes and options that it was made with. With others, uv would lock anew."""
        for index in sorted(filter(None, {package.source.registry for package in self.package})):
            yield f"--index={index}" if "://" in index else f"--find-links={index}"
        options = self.options
        for flag, value in {
            "resolution": options.resolution_mode,
            "prerelease": options.prerelease_mode,
            "fork-strategy": options.fork_strategy,
            "exclude-newer": options.exclude_newer_span or options.exclude_newer,
        }.items():
            if value:
                yield f"--{flag}={value}"
        for name, cutoff in options.exclude_newer_package.items():
            when = (cutoff.span or cutoff.timestamp) if isinstance(cutoff, _Cutoff) else cutoff
            yield f"--exclude-newer-package={name}={when or 'false'}"


class _Location(Table):
    url: str | None = None
    path: str | None = None
    subdirectory: str | None = None
    commit_id: str | None = None
    hashes: dict[str, str] = {}


class LockedPackage(Table):
    name: str
    version: str | None = None
    marker: str | None = None
    wheels: list[_Location] = []
    sdist: _Location | None = None
    vcs: _Location | None = None
    archive: _Location | None = None
    directory: _Location | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.local_path is None:
            self.requirement()
            self.hashes()
        return self

    @property
    def local_path(self) -> str | None:
        place = self.directory or self.archive
        return place.path if place and not place.url else None

    def requirement(self) -> str:
        """By version where it came from an index, so that the operator's index supplies it."""
        place = self.vcs or self.archive
        if place is None:
            return check_requirement(f"{self.name}=={self.version}")
        url = f"git+{place.url}@{place.commit_id}" if self.vcs else place.url
        inner = f"#subdirectory={place.subdirectory}" if place.subdirectory else ""
        return check_requirement(f"{self.name} @ {url}{inner}")

    def hashes(self) -> list[str]:
        files = filter(None, [*self.wheels, self.sdist, self.archive])
        return [check_hash(":".join(pair)) for file in files for pair in file.hashes.items()]


class Pylock(Table):
    lock_version: str
    default_groups: list[str] = []
    packages: list[LockedPackage] = []
