"""`ctx.install`: has the supervisor make a virtual environment, and gives it back afterwards."""

import asyncio
import contextlib
import os
import stat
import uuid
import zipfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import IO

from par_wire.errors import AgentError
from par_wire.messages import MOST_PROJECT_FILES, Install, Uninstall
from par_worker.context import Context

_LEFT_OUT = {"__pycache__", "node_modules"}
_LARGEST_PROJECT = 2**30
_CHUNK = 2**20


@contextlib.asynccontextmanager
async def install(
    ctx: Context, dependencies: Sequence[str], project: Path | str | None
) -> AsyncIterator[Path]:
    runtime, name = ctx.runtime, uuid.uuid4().hex
    if runtime.link is None or runtime.temp is None:
        problem = "Only a supervisor installs packages. Deploy this to `par-supervisor serve`."
        raise AgentError("install_unavailable", problem, 503)
    if isinstance(dependencies, str):
        raise TypeError(f"`dependencies` is a list, like [{dependencies!r}].")
    folder = None if project is None else os.path.abspath(project)
    archive = Path(runtime.temp, f"{name}.zip")
    owner = f"{ctx.caller.agent} {ctx.caller.principal}"
    try:
        try:
            if folder:
                await asyncio.to_thread(_pack, folder, archive.open("wb"))
            path = await runtime.link.ask(Install(name, list(dependencies), folder, owner))
        finally:
            archive.unlink(missing_ok=True)
        yield Path(path)
    finally:
        with contextlib.suppress(AgentError):
            await runtime.link.ask(Uninstall(name))


def _pack(folder: str, archive: IO[bytes]) -> None:
    """Only plain files. Untrusted code may be changing the folder, so no link is followed."""
    try:
        with archive, zipfile.ZipFile(archive, "w") as zipped:
            for parent, folders, names, descriptor in os.fwalk(folder):
                if "pyvenv.cfg" in names:  # A virtual environment.
                    folders[:], names = [], []
                folders[:] = [n for n in folders if n not in _LEFT_OUT and not n.startswith(".")]
                for name in names:
                    path = os.path.relpath(f"{parent}/{name}", folder)
                    if path.isprintable() and len(zipped.filelist) <= MOST_PROJECT_FILES:
                        _add(zipped, path, name, descriptor, _LARGEST_PROJECT - archive.tell())
    except (OSError, RecursionError) as error:
        raise AgentError("install_failed", f"The project can't be copied: {error}.", 422) from None


def _add(zipped: zipfile.ZipFile, path: str, name: str, parent: int, room: int) -> None:
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    except OSError:
        return
    with open(descriptor, "rb") as file:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            return
        # A sparse file, or one with many names, takes far more room in the copy.
        if status.st_size > room:
            message = f"The project is over {_LARGEST_PROJECT // 2**30}GB. Leave out its data."
            raise AgentError("install_failed", message, 422)
        with zipped.open(path, "w", force_zip64=True) as member:
            for start in range(0, status.st_size, _CHUNK):
                member.write(file.read(min(_CHUNK, status.st_size - start)))
