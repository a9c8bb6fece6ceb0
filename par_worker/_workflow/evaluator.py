"""Evaluates a workflow's expressions in a separate process, whose CPU and memory are limited."""

import asyncio
import contextlib
import json
import signal
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from apkg_tools.workflow_format.definition import Formula, Reference
from apkg_tools.workflow_format.language import is_template
from par_wire.errors import AgentError
from par_worker._workflow import rendering
from par_worker.processes import PythonProcess


class Evaluator:
    """One for each worker. Its process starts on first use, and again after it was killed."""

    def __init__(self) -> None:
        # One thread serialises requests, and still reads a cancelled one's answer from the pipe.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="expressions")
        self._process: subprocess.Popen[bytes] | None = None

    async def evaluate(self, formula: Formula, scope: Mapping[str, Any]) -> Any:
        if not _has_template(formula.source):
            return formula.source
        request = [formula.source, _what_is_read(scope, formula.reads), formula.is_condition]
        loop = asyncio.get_running_loop()
        answer = await loop.run_in_executor(self._thread, self._exchange, request)
        if "error" in answer:
            raise AgentError("expression_failed", answer["error"], 422)
        return answer["value"]

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._stop)
        self._thread.shutdown(wait=False)

    def _exchange(self, request: list[Any]) -> Any:
        if self._process is None or self._process.poll() is not None:
            self._stop()
            self._process = PythonProcess("-m", rendering.__name__).start()
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        line = self._process.stdout.readline()
        if line.endswith(b"\n"):
            return json.loads(line)
        status = self._process.wait()
        if status == -signal.SIGPROF:
            problem = f"an expression took over {rendering.CPU_SECONDS} s of CPU."
        else:
            problem = f"evaluation ended with status {status}, as it does when memory runs out."
        return {"error": f"{problem} Give it less to do."}

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()


def _has_template(source: Any) -> bool:
    if isinstance(source, dict | list):
        return any(map(_has_template, source.values() if isinstance(source, dict) else source))
    return isinstance(source, str) and is_template(source)


def _what_is_read(scope: Mapping[str, Any], reads: frozenset[Reference]) -> dict[str, Any]:
    """The parts of the scope that a formula reads, so a loop doesn't send it all for each item."""
    sent = {}
    for name in {name for name, _ in reads}:
        value, keys = scope[name], {key for other, key in reads if other == name}
        # If a key is missing, send the whole value, so that the error can list the existing keys.
        has_all = isinstance(value, dict) and keys <= value.keys()
        sent[name] = {key: value[key] for key in keys} if has_all else value
    return sent
