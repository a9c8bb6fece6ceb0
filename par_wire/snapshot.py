"""Keeps a process on the code that it began with, when PAR is upgraded under it.

A snapshot is a folder with a copy of PAR's packages and of its libraries. A module that is imported
late comes from there if its installed file has changed since. Standard library only: this file is
also the script that starts such a process.
"""

import contextlib
import fcntl
import os
import runpy
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType
from typing import Any

OWN_PACKAGES = ("apkg_tools", "par_supervisor", "par_wire", "par_worker")
# In a snapshot: the folders that its libraries were taken from, with NUL between them.
SOURCES = "sources"


class _Loader(SourceFileLoader):
    """Checks the installed file again after reading it, as an installer may be at work."""

    def __init__(self, name: str, path: str, kept: str) -> None:
        super().__init__(name, path)
        self._kept = kept

    def get_code(self, fullname: str) -> CodeType | None:
        with contextlib.suppress(OSError, SyntaxError):
            code = super().get_code(fullname)
            if _is_same(self.path, self._kept):
                return code
        return SourceFileLoader(fullname, self._kept).get_code(fullname)


class _Finder:
    def __init__(self, snapshot: str) -> None:
        self.snapshot = snapshot
        self._sources: tuple[str, ...] | None = None

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if (sources := self._read_sources()) is None:
            return None
        installed = PathFinder.find_spec(name, path)
        places = [installed.origin] if installed and installed.origin else path or sys.path
        is_own = name.partition(".")[0] in OWN_PACKAGES
        if not is_own and not any(f"{place}/".startswith(sources) for place in places):
            return installed  # The agent's own, or the standard library's.
        kept = PathFinder.find_spec(name, [os.path.join(self.snapshot, *name.split(".")[:-1])])
        if kept is None or kept.origin is None:  # A namespace package has no origin.
            return installed or kept
        if not (installed and _is_same(installed.origin, kept.origin)):
            return kept
        if isinstance(installed.loader, SourceFileLoader):
            installed.loader = _Loader(name, installed.loader.path, kept.origin)
        return installed

    def find_distributions(self, context: Any) -> Iterable[Any]:
        """Many libraries read their own metadata as they load. That too may be gone."""
        sources = self._read_sources()
        if not (sources and context.name and any(f"{p}/" in sources for p in context.path)):
            return ()
        if next(iter(PathFinder.find_distributions(context)), None):
            return ()
        return PathFinder.find_distributions(type(context)(name=context.name, path=[self.snapshot]))

    def _read_sources(self) -> tuple[str, ...] | None:
        """None until the snapshot is there. It is made in the background."""
        if self._sources is None:
            try:
                with open(os.path.join(self.snapshot, SOURCES), "rb") as file:
                    listed = os.fsdecode(file.read()).split("\0")
            except OSError:
                return None
            self._sources = tuple(f"{folder}/" for folder in listed)
        return self._sources


def _is_same(installed: str | None, kept: str) -> bool:
    """It opens the file, as a confined process can't read a folder that was made anew."""
    try:
        with open(installed or "", "rb", buffering=0) as file:
            ours, theirs = os.fstat(file.fileno()), os.stat(kept)
    except OSError:
        return False
    return (ours.st_size, ours.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns)


def current_snapshot() -> str | None:
    # By attribute, as the script's finder is of another copy of the class.
    return next((each.snapshot for each in sys.meta_path if hasattr(each, "snapshot")), None)


def use_snapshot(snapshot: str) -> None:
    if current_snapshot() is None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(snapshot))
        # This lock lasts as long as the process, and keeps the snapshot from being deleted.
        with contextlib.suppress(OSError):
            fcntl.flock(os.open(f"{snapshot}.lock", os.O_RDONLY | os.O_CREAT, 0o600), fcntl.LOCK_SH)


def python_command(module: str, *arguments: object, python: str = sys.executable) -> list[str]:
    """Like `python -m`, for a module of PAR's. The child runs the same code as this process."""
    script = os.path.join(current_snapshot() or os.devnull, "par_wire", "snapshot.py")
    return [python, "-P", script if os.path.exists(script) else "-m", module, *map(str, arguments)]


if __name__ == "__main__":
    use_snapshot(os.path.dirname(os.path.dirname(sys.argv.pop(0))))
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
