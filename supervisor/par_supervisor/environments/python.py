"""Finds the Python that an agent asks for."""

import asyncio
import json
import os
import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.markers import Marker

from apkg_tools.parsing.python_versions import shown_range
from apkg_tools.project.python import find_command, is_running
from par_supervisor.core.errors import StartFailed
from par_supervisor.environments.uv import Uv
from par_worker.sandbox.paths import python_paths

_DESCRIBE = (
    "import json, os, platform, sys; print(json.dumps([os.path.realpath(sys.executable), "
    "platform.python_version(), sys.base_prefix]))"
)


class MissingPython(StartFailed):
    """No Python in the range is on this machine."""


@dataclass(frozen=True)
class Python:
    executable: str
    version: str
    prefix: str

    @property
    def is_own(self) -> bool:
        return self == OWN_PYTHON

    @property
    def readable(self) -> list[str]:
        return [] if self.is_own else [self.executable, *python_paths(self.prefix)]

    def site_packages(self, virtualenv: Path) -> Path:
        return virtualenv / "lib" / f"python{self._minor}" / "site-packages"

    def applies(self, marker: Marker | None, extra: str = "") -> bool:
        """Whether a requirement with this marker is needed on this Python."""
        return marker is None or marker.evaluate(self.marker_values() | {"extra": extra})

    def marker_values(self) -> dict[str, str]:
        versions = dict.fromkeys(("python_full_version", "implementation_version"), self.version)
        return {"python_version": self._minor, **versions}

    @property
    def _minor(self) -> str:
        return ".".join(self.version.split(".")[:2])


OWN_PYTHON = Python(sys.executable, platform.python_version(), sys.base_prefix)


class Pythons:
    def __init__(self, uv: Uv, downloads: Path, may_download: bool) -> None:
        self._uv = uv
        self._downloads = {"UV_PYTHON_INSTALL_DIR": str(downloads)}
        self._may_download = may_download
        self._found: dict[str, Python] = {}
        self._turn = asyncio.Lock()

    async def find(self, versions: str, progress: Callable[[str], None]) -> Python:
        """PAR's own if it is in this range. Otherwise one of this machine's, or a download."""
        if is_running(versions):
            return OWN_PYTHON
        known = self._found.get(versions)
        if known is None or not os.path.exists(known.executable):
            path = await self._search(versions) or await self._download(versions, progress)
            known = self._found[versions] = await self._describe(path)
        return known

    async def _search(self, versions: str) -> str | None:
        for variables in ({}, self._downloads):
            status, output = await self._uv.run_command(find_command(versions), variables)
            if status == 0:
                return output.splitlines()[-1]
        return None

    async def _download(self, versions: str, progress: Callable[[str], None]) -> str:
        shown = shown_range(versions)
        lacking = f"It needs Python {shown}, which this machine lacks"
        if not self._may_download:
            raise MissingPython(
                f"{lacking}. Put one on the supervisor's PATH, serve with "
                "--allow-python-downloads, or choose another with `python` in agent.yaml.",
                "install_failed",
            )
        progress(f"Downloading Python {shown}")
        async with self._turn:
            arguments = ("python", "install", "--no-bin", f"cpython{versions}")
            _, output = await self._uv.run(*arguments, variables=self._downloads)
        if path := await self._search(versions):
            return path
        raise MissingPython(f"{lacking}, and uv could not download it.", "install_failed", output)

    async def _describe(self, path: str) -> Python:
        status, output = await self._uv.run_command([path, "-I", "-S", "-c", _DESCRIBE])
        if status != 0:
            raise StartFailed(f"The Python at {path} doesn't start.", "install_failed", output)
        return Python(*json.loads(output.splitlines()[-1]))
