"""Runs Python in a helper process that gets none of the worker's secrets."""

import asyncio
import os
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE, CompletedProcess, Popen

# Enough to start Python. No key, and no variable that configures a tool.
_INHERITED = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONUSERBASE")
# Bounds the helpers' memory, however many calls are in flight.
_POOL = ThreadPoolExecutor(max_workers=3, thread_name_prefix="helper")


class PythonProcess:
    """One run of the worker's own Python, with these command-line arguments.

    It uses Popen in a thread, because uvloop's subprocesses fork, which is unsafe beside gRPC.
    """

    def __init__(
        self, *arguments: str, folder: Path = Path("/"), variables: Mapping[str, str] = {}
    ) -> None:
        # -P keeps the folder off sys.path, where a file named json.py would replace the real one.
        self._command = [sys.executable, "-P", *arguments]
        self._folder = folder
        self._environment = _environment(variables)
        self._lock = threading.Lock()
        self._process: Popen[bytes] | None = None
        self._cancelled = False

    def start(self, *, stderr: int | None = None) -> Popen[bytes]:
        """Starts it with pipes for its input and output. The caller must end it and wait for it."""
        return Popen(
            self._command,
            cwd=self._folder,
            env=self._environment,
            stdin=PIPE,
            stdout=PIPE,
            stderr=stderr,
        )

    async def run(self, stdin: str = "") -> CompletedProcess[str]:
        """Runs it to its end, and kills it if the caller is cancelled. Check `returncode`."""
        try:
            return await asyncio.get_running_loop().run_in_executor(_POOL, self.run_blocking, stdin)
        finally:
            with self._lock:
                self._cancelled = True
                if self._process:
                    self._process.kill()

    def run_blocking(self, stdin: str = "") -> CompletedProcess[str]:
        """Like `run`, for code that is already in a thread and so can't be cancelled."""
        data = stdin.encode()
        with self._lock:
            if self._cancelled:
                raise asyncio.CancelledError
            process = self._process = self.start(stderr=PIPE)
        output, errors = (each.decode(errors="replace") for each in process.communicate(data))
        return CompletedProcess(self._command, process.returncode, output, errors)


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    # A relative entry of PYTHONPATH would put the helper's folder back on sys.path.
    paths = f"{variables.get('PYTHONPATH', '')}:{os.environ.get('PYTHONPATH', '')}".split(":")
    import_path = ":".join(filter(os.path.isabs, paths))
    return {**inherited, "PYTHONUTF8": "1", **variables, "PYTHONPATH": import_path}
