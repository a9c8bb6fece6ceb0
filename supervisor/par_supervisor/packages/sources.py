"""Deploys what `--packages` and `--bundled` name, and again when a watched folder changes."""

import asyncio
import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

import watchfiles
from packaging.version import InvalidVersion, Version

from apkg_tools.build import write_package
from apkg_tools.checksum import verify_checksum
from apkg_tools.errors import PackageError
from apkg_tools.reader import read_manifest
from par_supervisor.agents.fleet import Fleet
from par_supervisor.data_folder import DataFolder
from par_supervisor.errors import CannotServe
from par_supervisor.packages.download import download, is_url, shown_url
from par_supervisor.packages.shelf import PackageShelf
from par_supervisor.settings import Settings
from par_supervisor.store.agents import Package
from par_worker.errors import AgentError

log = logging.getLogger("par")


def shipped_agents(choice: str) -> dict[str, Path]:
    """The folders that `--bundled` selects, by agent name."""
    if choice == "none":
        return {}
    here = Path(__file__).parents[1]
    home = here / "bundled" if (here / "bundled").is_dir() else here.parents[1] / "agents"
    shipped = {
        read_manifest(file.parent).manifest.name: file.parent
        for file in sorted(home.glob("*/agent.yaml"))
    }
    names = list(shipped) if choice == "all" else [name.strip() for name in choice.split(",")]
    if unknown := [name for name in names if name not in shipped]:
        raise CannotServe(
            f"--bundled: no shipped agent is called {unknown[0]!r}. "
            f"Use all, none, or some of: {','.join(shipped)}"
        )
    return {name: shipped[name] for name in names}


def check_sources(sources: Iterable[str]) -> None:
    for source in sources:
        if not is_url(source) and not Path(source).exists():
            raise CannotServe(f"--packages: {source} does not exist. Give a file, folder or URL.")


class Sources:
    def __init__(
        self, settings: Settings, data: DataFolder, shelf: PackageShelf, fleet: Fleet
    ) -> None:
        self._settings = settings
        self._data = data
        self._shelf = shelf
        self._fleet = fleet
        self.settled = asyncio.Event()
        self._stopping = asyncio.Event()

    async def run(self, shipped: dict[str, Path]) -> None:
        """The operator's packages come first, and shipped agents never hold up readiness."""
        with self._fleet.operation():
            own = await self._gather(self._settings.packages)
            bundled = await self._gather(map(str, shipped.values()), shipped=True)
            deploys = [self._fleet.offer(package) for package in own]
            taken = {package.manifest.name for package in own}
            for package in bundled:
                if package.manifest.name not in taken:
                    self._fleet.offer(package, bundled=True)
        await asyncio.gather(*deploys)
        self.settled.set()
        await self._watch([source for source in self._settings.packages if not is_url(source)])

    def stop(self) -> None:
        self._stopping.set()

    async def _watch(self, sources: list[str]) -> None:
        """A file is watched through its folder, since a new build replaces it."""
        paths = {source: Path(source).resolve() for source in sources}
        folders = {path if path.is_dir() else path.parent for path in paths.values()}
        if not folders:
            return
        # The first look, on a timeout, catches what changed before the watch began.
        first = True
        async for changes in watchfiles.awatch(
            *folders,
            stop_event=self._stopping,
            ignore_permission_denied=True,
            rust_timeout=1000,
            yield_on_timeout=True,
        ):
            changed = [Path(name) for _, name in changes]
            changed = [path for path in changed if not path.is_relative_to(self._data.root)]
            if first or any(c.is_relative_to(path) for c in changed for path in paths.values()):
                first = False
                with self._fleet.operation():
                    for package in await self._gather(sources):
                        self._fleet.offer(package)

    async def _gather(self, sources: Iterable[str], *, shipped: bool = False) -> list[Package]:
        """Of several packages of one agent, the highest version wins, then the newest file."""
        best: dict[str, Package] = {}
        for candidate in (candidate for source in sources for candidate in _candidates(source)):
            archive = self._data.scratch_path()
            try:
                await asyncio.to_thread(self._fetch, candidate, archive)
                package = await self._shelf.add(archive, shipped=shipped)
            except (PackageError, AgentError, OSError) as error:
                archive.unlink(missing_ok=True)
                log.error(
                    "Skipped %s: %s",
                    shown_url(candidate) if is_url(candidate) else candidate,
                    error,
                )
                continue
            rival = best.get(package.manifest.name)
            if rival is None or _version(package) >= _version(rival):
                best[package.manifest.name] = package
        return list(best.values())

    def _fetch(self, candidate: str, archive: Path) -> None:
        path, limits = Path(candidate), self._settings.archive_limits
        if is_url(candidate):
            download(candidate, archive, limits)
        elif path.is_dir():
            with open(archive, "wb") as file:
                write_package(path, file)
        else:
            limits.check_packed(path.stat().st_size)
            verify_checksum(path)
            shutil.copyfile(path, archive)


def _candidates(source: str) -> list[str]:
    path = Path(source)
    if is_url(source) or not path.is_dir() or (path / "agent.yaml").exists():
        return [source]
    found = [*path.glob("*.apkg"), *(file.parent for file in path.glob("*/agent.yaml"))]
    return [str(entry) for entry in sorted(found, key=_modified)]


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def _version(package: Package) -> Version:
    try:
        return Version(package.manifest.version)
    except InvalidVersion:
        return Version("0")
