"""Checks the host folders that an operator grants: when they are set, and at each start."""

import os
import stat
from collections.abc import Iterator, Mapping
from itertools import chain, permutations
from pathlib import Path

from apkg_tools.manifest.grants import split_mount
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.settings import Settings
from par_wire.errors import AgentError
from par_wire.spec import Mount, mount_variable
from par_worker import sandbox


def resolve_mounts(mounts: Mapping[str, str], data: DataFolder, settings: Settings) -> list[Mount]:
    """The mounts with their links followed. Raises if any can't be granted as things are now."""
    private = {
        "data folder": data.root,
        "socket folder": data.sockets,
        "key for secrets": settings.secrets_key_file,
        "TLS key": settings.tls_key,
    }
    resolved = [_resolve(name, text, private) for name, text in mounts.items()]
    for mount, other in permutations(resolved, 2):
        if (variable := mount_variable(mount.name)) == mount_variable(other.name):
            raise _refusal(mount.name, f"it shares {variable} with mounts.{other.name}. Rename it.")
        if other.writable and not (mount.writable and mount.path == other.path):
            typed = Path(split_mount(mounts[mount.name])[0])
            # The agent could write it, or replace a part of its path with a link to anywhere.
            way = chain([Path(mount.path)], _folders_on_the_way(typed))
            if any(_lies_in(folder, Path(other.path)) for folder in way):
                problem = f"{typed} leads into mounts.{other.name}, which the agent may write."
                raise _refusal(mount.name, f"{problem} Give folders that lie side by side.")
    return resolved


def _resolve(name: str, text: str, private: Mapping[str, Path | None]) -> Mount:
    typed, writable = split_mount(text)
    try:
        path = Path(os.path.realpath(typed, strict=True))
        is_folder = stat.S_ISDIR(path.stat().st_mode)
    except OSError as error:
        fix = "Give a folder that the supervisor's user can reach on its machine."
        raise _refusal(name, f"{typed} can't be used: {error.strerror}. {fix}") from None
    if not is_folder:
        raise _refusal(name, f"{typed} is not a folder. Give the folder that holds it.")
    shown = typed if typed == str(path) else f"{typed}, which leads to {path},"
    for what, place in private.items():
        if place and (relation := _relation(path, place)):
            problem = f"{shown} {relation} PAR's {what} {place}, which no agent may reach."
            raise _refusal(name, f"{problem} Give a folder apart from it.")
    for library in sandbox.library_paths() if writable else ():
        if relation := _relation(path, Path(library)):
            problem = f"{shown} {relation} {library}, which PAR itself relies on."
            raise _refusal(name, f"{problem} Leave out :rw, or give a folder apart from it.")
    return Mount(name, str(path), writable)


def _relation(path: Path, other: Path) -> str | None:
    if _lies_in(other, path):
        return "holds"
    return "lies in" if _lies_in(path, other) else None


def _folders_on_the_way(path: Path) -> Iterator[Path]:
    """Each folder in which a name is looked up as the path and its links are followed."""
    for step in reversed([path, *path.parents]):
        yield step.parent
        if step.is_symlink():
            yield from _folders_on_the_way(step.parent.resolve() / step.readlink())


def _lies_in(path: Path, folder: Path) -> bool:
    """Whether the path is the folder or lies in it. Inodes are compared, for bind mounts."""
    resolved = Path(os.path.realpath(path))
    above = {_identity(each) for each in (resolved, *resolved.parents)}
    return _identity(folder) in above - {None}


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _refusal(name: str, problem: str) -> AgentError:
    return AgentError("invalid_config", f"mounts.{name}: {problem}", 422)
