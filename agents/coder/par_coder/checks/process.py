"""Runs a checker as a child process that takes no orders from the files it looks at."""

import asyncio
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from par_worker import AgentError

# Bounds the checkers' memory, however many requests are in flight.
_POOL = ThreadPoolExecutor(max_workers=3, thread_name_prefix="checker")


class Checker:
    """One run of this Python. It uses Popen, as the event loop's subprocesses fork beside gRPC."""

    def __init__(
        self, *arguments: str, folder: Path, stdin: str = "", variables: Mapping[str, str] = {}
    ) -> None:
        # -P keeps the folder off sys.path, where a file named mypy.py would run in mypy's place.
        self._command = [sys.executable, "-P", *arguments]
        self._folder = folder
        self._stdin = stdin.encode()
        # No model key, and no variable that configures a tool.
        inherited = {
            key: os.environ[key] for key in ("PATH", "HOME", "TMPDIR") if key in os.environ
        }
        self._variables = {**inherited, "PYTHONUTF8": "1", **variables}
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._abandoned = False

    async def run(self) -> subprocess.CompletedProcess[str]:
        try:
            return await asyncio.get_running_loop().run_in_executor(_POOL, self.run_blocking)
        finally:
            with self._lock:
                self._abandoned = True
                if self._process:
                    self._process.kill()

    def run_blocking(self) -> subprocess.CompletedProcess[str]:
        with self._lock:
            if self._abandoned:
                raise asyncio.CancelledError
            process = self._process = subprocess.Popen(
                self._command,
                cwd=self._folder,
                env=self._variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        output, errors = (
            data.decode(errors="replace") for data in process.communicate(self._stdin)
        )
        return subprocess.CompletedProcess(self._command, process.returncode, output, errors)


def broken(tool: str, done: subprocess.CompletedProcess[str]) -> AgentError:
    """For a checker that gave no verdict, which must never read as a clean one."""
    return AgentError(
        "checker_failed",
        f"{tool} ended with status {done.returncode} and no verdict. Check the coder's settings "
        f"and resources.memory. It said: {(done.stderr or done.stdout).strip()[-600:]}",
        status=500,
    )
