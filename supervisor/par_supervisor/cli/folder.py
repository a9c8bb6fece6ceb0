"""Sends a folder to an agent as `files`, and saves the artifacts that come back."""

import base64
import os
from pathlib import Path
from typing import Any

import click

from apkg_tools.package.ignore import source_files
from apkg_tools.parsing.units import format_size
from par_supervisor.cli.output import harmless
from par_wire.disk import write_atomically
from par_wire.spec import CallLimits

_LARGEST_FOLDER = 10 * CallLimits.body


class SentFolder:
    """A folder's files as they were when sent, so that later edits are never overwritten."""

    def __init__(self, folder: Path) -> None:
        self._root = folder.resolve()
        paths = [self._root / name for name in source_files(self._root)]
        plain = [path for path in paths if path.is_file() and not path.is_symlink()]
        if (size := sum(path.stat().st_size for path in plain)) > _LARGEST_FOLDER:
            raise click.ClickException(
                f"{folder} holds {format_size(size)}, too much for a call. "
                "List what the agent doesn't need in .apkgignore."
            )
        self._contents = {path: path.read_bytes() for path in plain}

    def files(self) -> dict[str, Any]:
        return {
            path.relative_to(self._root).as_posix(): _encoded(content)
            for path, content in self._contents.items()
        }

    def write(self, artifacts: list[Any]) -> list[str]:
        """Check them all, then write them all. Returns the names of those that changed."""
        try:
            wanted = {self._target(it["filename"]): _decoded(it["code"]) for it in artifacts}
        except (TypeError, KeyError, AttributeError, ValueError):
            raise _refusal("an artifact lacks a usable `filename` and `code`") from None
        changed = {path: new for path, new in wanted.items() if new != self._contents.get(path)}
        for path in changed:
            self._check_untouched(path)
        for path, content in changed.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            mode = path.stat().st_mode if path.exists() else None
            write_atomically(path, content, mode or 0o666)
            if mode:
                path.chmod(mode)  # The umask may have narrowed it.
        return [path.relative_to(self._root).as_posix() for path in changed]

    def _target(self, name: str) -> Path:
        path = (self._root / name).resolve()
        if Path(name).is_absolute() or self._root not in path.parents:
            raise _refusal(f"{name} is outside {self._root}")
        # Git runs what is written to its hooks and its config.
        if ".git" in (part.lower() for part in path.relative_to(self._root).parts):
            raise _refusal(f"{name} is inside .git")
        return path

    def _check_untouched(self, path: Path) -> None:
        name = path.relative_to(self._root)
        if any(parent.is_file() for parent in path.parents):
            raise _refusal(f"{name} would be inside a file")
        if path not in self._contents:
            if path.exists():
                raise _refusal(f"{name} exists, and the agent was not sent it")
        elif not path.is_file() or path.read_bytes() != self._contents[path]:
            raise _refusal(f"{name} changed during the call")


def check_writable(folder: Path) -> None:
    """Fail early, before a model is paid for work that can't be saved. It need not exist yet."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise click.ClickException(f"Can't write in {nearest.absolute()}. Give -o another folder.")


def _encoded(content: bytes) -> str | dict[str, str]:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(content).decode()}


def _decoded(code: str | dict[str, str]) -> bytes:
    return base64.b64decode(code["base64"]) if isinstance(code, dict) else code.encode()


def _refusal(reason: str) -> click.ClickException:
    return click.ClickException(
        harmless(f"Nothing was written: {reason}. Copy what you need from the result above.")
    )
