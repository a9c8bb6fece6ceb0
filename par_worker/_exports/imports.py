"""Records which libraries an agent loads, as far as a template could load them in its place.

The list ends before the first import that might go otherwise in a template: one that follows a
change that the agent made to its process, or that uses something of this worker's alone.
"""

import builtins
import contextlib
import os
import socket
import ssl
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence

from par_wire.messages import Imported
from par_wire.spec import WorkerSpec
from par_worker._exports.import_watch import ImportWatch, code_folders

# Those that tools such as gevent and truststore patch.
_OFTEN_PATCHED = (builtins, socket, ssl, threading, time)
_LONGEST_LIST = 150_000  # In characters, well within what the link parses.


class ImportRecorder:
    """`on_change` is called as soon as the agent is seen to change its process."""

    def __init__(self, spec: WorkerSpec, on_change: Callable[[], None]) -> None:
        self._code = code_folders(spec)
        self._own_folders = (spec.package, spec.workspace, spec.temp, *self._code)
        self._on_change = on_change
        self._watch = ImportWatch(spec, self._end_before_library, self._note_change)
        # Each module, with the position of the outermost import that it is part of.
        self._modules: list[tuple[str, int]] = []
        self._outermost = 0
        self._ends: list[tuple[int, str]] = []
        self._steady = True

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        self._state = _process_state()
        sys.meta_path.insert(0, self)
        try:
            with self._watch.watching():
                yield
            self._check_process()
        finally:
            sys.meta_path.remove(self)

    def result(self) -> Imported:
        own = {name for name, _ in self._modules if self._is_own(name)}
        for position, (name, outermost) in enumerate(self._modules):
            if name in own and position != outermost:
                self._ends.append((outermost, f"a library imports the agent's own {name}"))
        end, reason = min(self._ends, default=(len(self._modules), ""))
        tried = dict.fromkeys(name for name, _ in self._modules[:end])
        libraries = [name for name in tried if name in sys.modules and name not in own]
        while sum(len(name) + 4 for name in libraries) > _LONGEST_LIST:
            del libraries[-100:]
        files = filter(None, (getattr(sys.modules[name], "__file__", None) for name in own))
        statements = {self._relative(path): import_statements(path) for path in files}
        return Imported(libraries, statements, self._steady, reason)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        if self._watch.loading() is None:
            self._check_process()
            self._outermost = len(self._modules)
        self._modules.append((name, self._outermost))

    def _check_process(self) -> None:
        if self._steady and _process_state() != self._state:
            self._note_change("it patches Python, or changes sys.path or its folder, as it loads")

    def _end_before_library(self, reason: str) -> None:
        self._ends.append((self._outermost, reason))

    def _note_change(self, reason: str) -> None:
        self._steady = False
        self._ends.append((len(self._modules), reason))
        self._on_change()

    def _relative(self, path: str) -> str:
        """The name by which `agent_import` finds the same file in another version."""
        folder = next((each for each in self._code if path.startswith(each)), "")
        return path.removeprefix(folder)

    def _is_own(self, name: str) -> bool:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        return any(str(place).startswith(self._own_folders) for place in places)


def _process_state() -> object:
    """What a library may depend on as it loads, and an agent may set up beforehand."""
    patched = [id(it) for each in _OFTEN_PATCHED for it in vars(each).values() if callable(it)]
    # Such as pysqlite3, which is put in the place of sqlite3.
    swapped = {
        name
        for name in sys.stdlib_module_names & sys.modules.keys()
        if not name.startswith("_") and getattr(sys.modules[name], "__name__", name) != name
    }
    return list(sys.path), os.stat(".").st_ino, patched, swapped


def import_statements(path: str) -> list[int]:
    """A checksum of each line of this file that begins an import."""
    try:
        with open(path, "rb") as file:
            lines = [line.strip() for line in file]
    except OSError:
        return []
    return [zlib.crc32(line) for line in lines if line.startswith((b"import ", b"from "))]
