"""A session's own virtual environment, which follows what its calls and its project ask for."""

import asyncio
import contextlib
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from par_python_exec.folder import Folder
from par_python_exec.models import ExecuteRequest
from par_python_exec.settings import MIB
from par_python_exec.transfers import Transfers
from par_worker import Context
from par_worker.files import encode_file

# The files in which a project says what it is and needs.
_DECLARATION = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.(py|cfg)|tox\.ini|pylock\.toml|(uv|poetry|pdm)\.lock)"
    r"|.*(requirements|constraints).*\.txt"
)
_LARGEST_DECLARATION = 16 * MIB


class Wanted(NamedTuple):
    dependencies: frozenset[str] = frozenset()
    project: bool = False


class Environment:
    def __init__(self, folder: Folder, transfers: Transfers) -> None:
        self.path: Path | None = None
        self._folder = folder
        self._transfers = transfers
        self._wanted = Wanted()
        self._declarations: dict[str, bytes] = {}
        self._held = contextlib.AsyncExitStack()

    def wanted_by(self, request: ExecuteRequest) -> Wanted:
        """What a call leaves out stays as the last successful install had it."""
        dependencies, project = self._wanted
        return Wanted(
            dependencies if request.dependencies is None else frozenset(request.dependencies),
            project if request.project is None else request.project,
        )

    async def update(self, ctx: Context, wanted: Wanted, on_change: Callable[[], None]) -> None:
        """Make it again if it is out of date. If that fails, the one before stays."""
        declarations = await asyncio.to_thread(self._read_declarations) if wanted.project else {}
        is_there = self.path is None or self.path.exists()
        if (wanted, declarations) == (self._wanted, self._declarations) and is_there:
            return
        async with contextlib.AsyncExitStack() as stack:
            path = None
            if any(wanted):
                # Many projects take pytest for granted.
                listed = sorted(wanted.dependencies | ({"pytest"} if wanted.project else set()))
                project = self._folder.path if wanted.project else None
                path = await stack.enter_async_context(ctx.install(listed, project=project))
                await asyncio.to_thread(self._add_generated, path / "generated")
            on_change()
            self.path, self._wanted, self._declarations = path, wanted, declarations
            replaced, self._held = self._held, stack.pop_all()
        await replaced.aclose()

    async def close(self) -> None:
        await self._held.aclose()

    def _read_declarations(self) -> dict[str, bytes]:
        found = {}
        for path in filter(_DECLARATION.fullmatch, self._folder.list().files):
            with contextlib.suppress(OSError):
                data, _ = self._folder.read(path, 0, _LARGEST_DECLARATION)
                found[path] = hashlib.sha256(data).digest()
        return found

    def _add_generated(self, generated: Path) -> None:
        """What the build wrote among the sources, such as a version file or a compiled module."""
        paths = [Path(parent, name) for parent, _, names in os.walk(generated) for name in names]
        for path in paths:
            name = str(path.relative_to(generated))
            if not os.path.lexists(Path(self._folder.path, name)):
                self._transfers.upload({name: encode_file(path.read_bytes())})
