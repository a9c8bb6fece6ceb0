"""What PAR needs to know of a pyproject.toml. uv and the build backend read the rest."""
# ruff: noqa: RUF012  (pydantic copies each default)

from typing import Annotated, Any

from pydantic import BeforeValidator

from apkg_tools.project.toml import Table


class Source(Table):
    """An entry of `tool.uv.sources`. One that names an index is as none: the operator chooses."""

    workspace: bool = False
    path: str | None = None
    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    url: str | None = None
    subdirectory: str | None = None
    marker: str | None = None
    package: bool | None = None

    def remote_url(self) -> str | None:
        """Its URL as a requirement writes it."""
        url = self.url
        if self.git:
            revision = self.rev or self.tag or self.branch
            url = f"git+{self.git.removeprefix('git+')}" + (f"@{revision}" if revision else "")
        return f"{url}#subdirectory={self.subdirectory}" if url and self.subdirectory else url


class Workspace(Table):
    members: list[str] = []
    exclude: list[str] = []


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


class UvSettings(Table):
    package: bool | None = None
    workspace: Workspace | None = None
    sources: dict[str, Annotated[list[Source], BeforeValidator(_as_list)]] = {}
    index: list[Any] = []
    index_url: str | None = None
    extra_index_url: list[str] = []
    find_links: list[str] = []
    constraint_dependencies: list[str] = []
    override_dependencies: list[str] = []

    @property
    def names_an_index(self) -> bool:
        return bool(self.index or self.index_url or self.extra_index_url or self.find_links)


class _Tools(Table):
    uv: UvSettings = UvSettings()


class Metadata(Table):
    name: str = ""
    requires_python: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class Pyproject(Table):
    project: Metadata | None = None
    build_system: dict[str, Any] | None = None
    tool: _Tools = _Tools()

    @property
    def is_package(self) -> bool:
        """Whether uv would install the project itself, and not just its dependencies."""
        chosen = self.tool.uv.package
        return self.build_system is not None if chosen is None else chosen

    @property
    def is_static(self) -> bool:
        """Whether its dependencies can be known without building it."""
        dynamic = {"dependencies", "optional-dependencies"}
        return self.project is not None and dynamic.isdisjoint(self.project.dynamic)
