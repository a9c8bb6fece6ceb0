"""The `direct` executor: trusted code runs in a thread of the worker. No security boundary."""

import asyncio
import builtins
import contextlib
import ctypes
import io
import os
import socket
import sys
import threading
from collections.abc import AsyncIterator, Collection
from pathlib import Path
from typing import Any

from par_python_exec.analyzer import restricted_part
from par_python_exec.executors.base import Executor
from par_python_exec.executors.interpreter import Interpreter
from par_python_exec.folder import Folder
from par_python_exec.models import Isolation
from par_python_exec.program.notebook import Notebook
from par_python_exec.program.serve import forget_modules_in, serve
from par_python_exec.settings import Settings
from par_worker import AgentInfo


class _Redirect:
    """Sends threads' output to a session, except the event loop's, which reads that pipe."""

    def __init__(self, original: Any, session: Any) -> None:
        self._original = original
        self._session = session
        self._loop_thread = threading.current_thread()

    def __getattr__(self, name: str) -> Any:
        is_loop = threading.current_thread() is self._loop_thread
        return getattr(self._original if is_loop else self._session, name)


class ThreadInterpreter(Interpreter):
    def __init__(self, settings: Settings, restricted: Collection[str], folder: str) -> None:
        super().__init__(settings)
        guarded = vars(builtins) | {"__import__": _guarded_import(restricted)}
        self._notebook = Notebook({"__name__": "__main__", "__builtins__": guarded})
        channel, session_end = socket.socketpair()
        stdout, stderr = os.pipe(), os.pipe()
        self.stdout, self.stderr = _text_stream(stdout[1]), _text_stream(stderr[1])
        self.connect(channel.detach(), stdout=stdout[0], stderr=stderr[0])
        self._thread = threading.Thread(target=self._serve, args=(session_end, folder), daemon=True)
        self._thread.start()

    def _serve(self, channel: socket.socket, folder: str) -> None:
        with contextlib.suppress(OSError, KeyboardInterrupt), channel, self.stdout, self.stderr:
            serve(channel, self._notebook, folder)
        self._notebook.close()

    def _interrupt(self) -> None:
        if self._notebook.interruptible and self._thread.ident:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self._thread.ident), ctypes.py_object(KeyboardInterrupt)
            )

    async def _destroy(self) -> None:
        self._interrupt()  # a thread can't be killed; one that ignores this is left behind


class DirectExecutor(Executor):
    limits_resources = False
    runs_commands = False
    cannot_install = "The `direct` executor runs code inside the agent, with the agent's packages."

    def __init__(self, settings: Settings, agent: AgentInfo) -> None:
        super().__init__(settings, agent)
        self.restricted_imports += settings.direct_restricted_imports
        self._run_lock = asyncio.Lock()
        missing = "Code runs inside the agent, with all its rights and no memory or CPU limit."
        self.isolation = Isolation(
            executor="direct", mechanisms=["restricted_imports"], missing=[missing], runs_code=True
        )

    async def start(self, folder: Folder, environment: Path | None) -> Interpreter:
        return ThreadInterpreter(self.settings, self.restricted_imports, folder.path)

    @contextlib.asynccontextmanager
    async def turn(self, interpreter: Interpreter, folder: Folder) -> AsyncIterator[None]:
        """Runs one session at a time, as the folder, import path and streams are process-wide."""
        assert isinstance(interpreter, ThreadInterpreter)
        async with self._run_lock:
            stdout: Any = _Redirect(sys.stdout, interpreter.stdout)
            stderr: Any = _Redirect(sys.stderr, interpreter.stderr)
            with (
                contextlib.chdir(folder.path),
                contextlib.redirect_stdout(stdout),
                contextlib.redirect_stderr(stderr),
            ):
                sys.path.insert(0, folder.path)
                try:
                    yield
                finally:
                    sys.path.remove(folder.path)
                    forget_modules_in(folder.path)


def _text_stream(descriptor: int) -> io.TextIOWrapper:
    return io.TextIOWrapper(
        io.FileIO(descriptor, "w"), "utf-8", "backslashreplace", write_through=True
    )


def _guarded_import(restricted: Collection[str]) -> Any:
    """Catches the imports that the analyzer can't see, such as a name built at run time."""

    def guarded(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        for imported in (name, *(f"{name}.{member}" for member in fromlist or ())):
            if module := restricted_part(imported, restricted):
                raise ImportError(f"This interpreter's policy restricts the import of {module}.")
        return builtins.__import__(name, globals, locals, fromlist, level)

    return guarded
