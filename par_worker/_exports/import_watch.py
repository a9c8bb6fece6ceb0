"""Notices when a library, as it loads, uses something that a template would not have or share."""

import contextlib
import logging
import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from par_wire.spec import WorkerSpec
from par_worker.sandbox.paths import site_packages

# What `_process/main.py` sets for each worker.
_OWN_VARIABLES = (
    *("PAR_HTTP_PORT", "PAR_GRPC_PORT", "PAR_MODE", "AGENT_NAME", "AGENT_MODE"),
    *("AGENT_CODE_PATH", "WORKSPACE_PATH", "CONFIG_PATH"),
)
_WATCHED_CALLS = (
    (os, "getcwd", "reads the working folder"),
    (tempfile, "_gettempdir", "uses the temporary folder"),
    (logging, "basicConfig", "sets up logging"),  # Only the first call counts.
    (os, "getpid", "reads the process id"),
    (os, "urandom", "draws random bytes"),
    (random, "_urandom", "draws random bytes"),
    (random.Random, "seed", "seeds a random generator"),
    *((random, name, "draws random numbers") for name in random.__all__ if name.islower()),
)
# Modules whose use of those calls does no harm in a fork.
_HARMLESS = (
    *("numpy.random.", "multiprocessing.process.", "rich."),  # A fork renews what matters.
    "psutil.",  # It looks at which files /proc has for a process.
    "aiohttp._websocket.writer.",  # The masks of WebSocket frames.
    "langsmith._internal._constants.",  # A multipart boundary.
    "openai.lib.bedrock.",  # A key for comparing credentials in memory.
)


def code_folders(spec: WorkerSpec) -> tuple[str, ...]:
    """Where the agent's own code is: its package, and then any parts that were built from it."""
    built = [site_packages(Path(spec.virtualenv))] if spec.layered and spec.virtualenv else []
    return tuple(f"{folder}/" for folder in (spec.package, *built))


class ImportWatch:
    """Reports what a library does to `on_use`, and a variable that the agent sets to `on_set`."""

    def __init__(
        self, spec: WorkerSpec, on_use: Callable[[str], None], on_set: Callable[[str], None]
    ) -> None:
        mounts = (f"{mount.path}/" for mount in spec.mounts)
        self._code = code_folders(spec)
        self._own_folders = (*self._code, spec.workspace, spec.temp, *mounts)
        # Many libraries search all entry points. They find nothing in a project without plugins.
        self._harmless_files = (".py",) if spec.has_plugins else (".py", "/entry_points.txt")
        self._private = {*spec.private_variables, *_OWN_VARIABLES}
        self._on_use, self._on_set = on_use, on_set
        self._active = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for owner, name, what in _WATCHED_CALLS:
                stack.enter_context(self._watching_call(owner, name, what))
            stack.enter_context(self._watching_variables())
            sys.addaudithook(self._audit)  # It can't be removed, and returns at once later.
            self._active = True
            stack.callback(setattr, self, "_active", False)
            yield

    def loading(self) -> str | None:
        """The module that is being loaded, unless the agent's code is nearer on the stack."""
        frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
        while frame and not frame.f_code.co_filename.startswith(self._code):
            if frame.f_code.co_name == "_load_unlocked":  # importlib's, for any kind of module.
                return str(frame.f_locals["spec"].name)
            frame = frame.f_back
        return None

    def _used(self, what: str, harmless: tuple[str, ...] = ()) -> None:
        if self._active and (library := self.loading()) and not f"{library}.".startswith(harmless):
            self._on_use(f"{library} {what} as it loads")

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._active:
            return
        if event in ("socket.connect", "os.chdir"):
            self._used(f"calls {event}")
        elif event == "open" and isinstance(arguments[0], str | os.PathLike):
            path = str(arguments[0])
            is_own = not os.path.isabs(path) or path.startswith(self._own_folders)
            if is_own and not path.endswith(self._harmless_files) and "/__pycache__/" not in path:
                self._used("opens a file of the agent's")

    @contextlib.contextmanager
    def _watching_call(self, owner: object, name: str, what: str) -> Iterator[None]:
        original = getattr(owner, name)

        def watched(*arguments: Any, **options: Any) -> Any:
            if owner is not random.Random or arguments[1:2] in ((), (None,)):
                self._used(what, _HARMLESS)
            return original(*arguments, **options)

        setattr(owner, name, watched)
        try:
            yield
        finally:
            if getattr(owner, name) is watched:
                setattr(owner, name, original)

    @contextlib.contextmanager
    def _watching_variables(self) -> Iterator[None]:
        plain, private, used, changed = type(os.environ), self._private, self._used, self._changed

        class Watched(plain):  # type: ignore[misc, valid-type]
            def __getitem__(self, name: str) -> Any:
                if name in private:
                    used(f"reads {name}")
                return super().__getitem__(name)

            def __iter__(self) -> Any:
                used("lists the variables")
                return super().__iter__()

            def __setitem__(self, name: str, value: str) -> None:
                if self.get(name) != value:
                    changed(name)
                super().__setitem__(name, value)

            def __delitem__(self, name: str) -> None:
                super().__delitem__(name)
                changed(name)

        os.environ.__class__ = Watched
        try:
            yield
        finally:
            os.environ.__class__ = plain

    def _changed(self, name: str) -> None:
        if self._active and self.loading() is None:  # A library's own change is a template's too.
            self._on_set(f"it sets {name} as it loads")
