"""Deploys what `--packages` and `--bundled` name, and again when a watched folder changes."""

import asyncio
import logging
import shutil
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from apkg_tools.errors import PackageError
from apkg_tools.package.build import write_package
from apkg_tools.package.checksum import verify_checksum
from apkg_tools.package.source import packed_paths
from apkg_tools.reader import read_manifest
from par_supervisor.agents.fleet import Fleet
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import CannotServe
from par_supervisor.core.settings import Settings
from par_supervisor.core.tasks import in_daemon_thread
from par_supervisor.features.sources.survey import rank, survey
from par_supervisor.packages import s3
from par_supervisor.packages.download import download, is_url, shown_url
from par_supervisor.packages.store import PackageStore
from par_supervisor.store.agents import Package
from par_wire.errors import AgentError

_LOOK_INTERVAL = 0.5
_QUIET_TIME = 0.1
_REST_PER_WORK = 50  # So watching takes at most a fiftieth of a core.
log = logging.getLogger("par")


def shipped_agents(choice: str) -> dict[str, Path]:
    """The folders that `--bundled` selects, by agent name."""
    if choice == "none":
        return {}
    here = Path(__file__).parents[2]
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
    """A candidate is the path or URL of one package. Its stamp changes when its content does."""

    def __init__(
        self, settings: Settings, data: DataFolder, packages: PackageStore, fleet: Fleet
    ) -> None:
        self._settings = settings
        self._data = data
        self._store = packages
        self._fleet = fleet
        self.settled = asyncio.Event()
        self._stopping = False
        self._rest = _LOOK_INTERVAL
        self._stamps: dict[str, int] = {}
        # What each held when it was last readable, so that an older version never stands in.
        self._packages: dict[str, Package] = {}
        self._offered: dict[str, str] = {}
        self._shipped_before: set[str] = set()  # Offered since PAR started.

    def save(self) -> dict[str, Any]:
        """For a reload, which must not bring back an agent that was removed."""
        return {"offered": self._offered, "shipped": list(self._shipped_before)}

    def load(self, saved: dict[str, Any]) -> None:
        self._offered, self._shipped_before = saved["offered"], set(saved["shipped"])

    async def run(self, shipped: dict[str, Path]) -> None:
        """The operator's packages come first, and shipped agents never hold up readiness."""
        later = {name: folder for name, folder in shipped.items() if self._has_old_workers(name)}
        shipped = {name: folder for name, folder in shipped.items() if name not in later}
        with self._fleet.operations.hold():
            own = await self._take_in(await self._survey())
            bundled = [await self._read(str(folder), shipped=True) for folder in shipped.values()]
            deploys = [self._fleet.offer(package) for package in own]
            self._offer_shipped([package for package in bundled if package])
        await asyncio.gather(*deploys)
        self.settled.set()
        watched = any(s3.is_folder(it) or not is_url(it) for it in self._settings.packages)
        await asyncio.gather(self._offer_later(later), *([self._watch()] if watched else []))

    def stop(self) -> None:
        self._stopping = True

    def _has_old_workers(self, name: str) -> bool:
        agent = self._fleet.agents.get(name)
        return agent is not None and any(worker.inherited for worker in agent.workers)

    async def _offer_later(self, shipped: dict[str, Path]) -> None:
        """A reload replaces no worker. A shipped agent's new version waits until they have gone."""
        changed = asyncio.Event()
        self._fleet.listeners.append(lambda _: changed.set())
        while shipped:
            changed.clear()
            for name in [name for name in shipped if not self._has_old_workers(name)]:
                with self._fleet.operations.hold():
                    if package := await self._read(str(shipped.pop(name)), shipped=True):
                        self._offer_shipped([package])
            await changed.wait()

    def _offer_shipped(self, packages: list[Package]) -> None:
        """Those that idle are installed last, so that they don't slow the others' first start."""
        unwanted = self._offered.keys() | (self._shipped_before - self._fleet.agents.keys())
        wanted = [each for each in packages if each.manifest.name not in unwanted]
        self._shipped_before.update(each.manifest.name for each in wanted)
        idling = [each for each in wanted if each.manifest.idle_timeout]
        first = [self._fleet.offer(each, bundled=True) for each in wanted if each not in idling]
        for package in idling:
            self._fleet.offer(package, bundled=True, after=first)

    async def _survey(self) -> dict[str, int]:
        def look() -> dict[str, int]:
            began = time.thread_time()
            stamps = survey(self._settings.packages, self._data.root)
            self._rest = max(_LOOK_INTERVAL, _REST_PER_WORK * (time.thread_time() - began))
            return stamps

        return await in_daemon_thread(look)

    async def _watch(self) -> None:
        while not self._stopping:
            first = await self._survey()
            if first != self._stamps:
                await asyncio.sleep(_QUIET_TIME)
                # One that is still being written counts as unchanged for now.
                stamps = {
                    candidate: stamp if stamp == first.get(candidate) else self._stamps[candidate]
                    for candidate, stamp in (await self._survey()).items()
                    if stamp == first.get(candidate) or candidate in self._stamps
                }
                with self._fleet.operations.hold():
                    for package in await self._take_in(stamps):
                        self._fleet.offer(package)
            await asyncio.sleep(self._rest)

    async def _take_in(self, stamps: dict[str, int]) -> list[Package]:
        """Read what changed, and return each agent's best package if that is a new one.

        The highest version is best, and then the newest file.
        """
        fresh = {
            c: await self._read(c) for c, stamp in stamps.items() if stamp != self._stamps.get(c)
        }
        self._stamps = stamps
        self._packages = {
            candidate: package
            for candidate in stamps
            if (package := fresh.get(candidate) or self._packages.get(candidate))
        }
        ranked = sorted(self._packages.items(), key=lambda item: rank(item[1].manifest))
        best = {package.manifest.name: candidate for candidate, package in ranked}
        news = []
        for name, candidate in best.items():
            if self._offered.get(name) != self._packages[candidate].digest:
                # One that was passed over earlier has been collected since.
                package = fresh[candidate] if candidate in fresh else await self._read(candidate)
                if package is not None:
                    self._offered[name] = package.digest
                    news.append(package)
        return news

    async def _read(self, candidate: str, *, shipped: bool = False) -> Package | None:
        archive = self._data.scratch_path()
        try:
            await in_daemon_thread(partial(self._fetch, candidate, archive))
            return await self._store.add(archive, shipped=shipped)
        except (PackageError, AgentError, OSError) as error:
            archive.unlink(missing_ok=True)
            shown = shown_url(candidate) if is_url(candidate) else candidate
            log.error("Skipped %s: %s", shown, error)
            return None

    def _fetch(self, candidate: str, archive: Path) -> None:
        path, limits = Path(candidate), self._settings.archive_limits
        if is_url(candidate):
            download(candidate, archive, limits)
        elif path.is_dir():
            if any(file.is_relative_to(self._data.root) for file in packed_paths(path)):
                raise PackageError(
                    "The data folder is inside it, and would be packed with its secrets. "
                    "Move --data-dir, or list it in .apkgignore."
                )
            with open(archive, "wb") as file:
                write_package(path, file)
        else:
            limits.check_packed(path.stat().st_size)
            verify_checksum(path)
            shutil.copyfile(path, archive)
