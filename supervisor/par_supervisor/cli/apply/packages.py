"""Finds, builds or downloads the package that a fleet file names."""

import tempfile
from pathlib import Path

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from apkg_tools.package.archive import unpack
from apkg_tools.reader import read_manifest
from par_supervisor.cli.deploy import package_from
from par_supervisor.features.sources.survey import candidates, rank
from par_supervisor.packages.download import is_url, shown_url


class Packages:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder = folder
        self._scratch = scratch
        self._read: dict[str, tuple[Manifest, Path]] = {}  # Agents may share a folder of packages.

    def find(self, name: str, source: str) -> Path:
        """The agent's archive. Of several, the one that `--packages` would choose."""
        place = source if is_url(source) else str(self._folder / Path(source).expanduser())
        found = [self._fetch(candidate) for candidate in candidates(place)]
        own = [(manifest, archive) for manifest, archive in found if manifest.name == name]
        if not own:
            held = ", ".join(sorted({manifest.name for manifest, _ in found})) or "no package"
            shown = shown_url(source) if is_url(source) else source
            raise PackageError(f"{shown} holds {held}, not {name}. Correct the name or the path.")
        return max(reversed(own), key=lambda each: rank(each[0]))[1]

    def _fetch(self, candidate: str) -> tuple[Manifest, Path]:
        if candidate not in self._read:
            archive = package_from(candidate, None, self._scratch / f"{len(self._read)}.apkg")
            with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
                unpack(archive, Path(scratch, "code"))
                self._read[candidate] = read_manifest(Path(scratch, "code")).manifest, archive
        return self._read[candidate]
