"""Runs a self-serving entrypoint as the main function of a process of its own.

That way it may install signal handlers and run any event loop, as it would without PAR.
"""

import asyncio
import contextlib
import inspect
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from par_wire.spec import GRPC_PORT_OFFSET, WorkerSpec
from par_worker._exports.hints import add_hint
from par_worker._exports.loading import AgentCode
from par_worker.sandbox.marks import die_with_parent

_STOP_GRACE = 3.0


class Entrypoint:
    """Make it before the event loop and gRPC start, since it forks."""

    def __init__(self, spec: WorkerSpec, main: str, link: socket.socket | None) -> None:
        self._stopping = False
        parent = os.getpid()
        self._pid = os.fork()
        if self._pid == 0:
            if link is not None:
                link.close()
            die_with_parent(parent)
            _run(spec, main)

    def watch(self, exit_now: Callable[[int], NoReturn]) -> None:
        """End the worker when the entrypoint ends, so that both are restarted."""

        def wait() -> None:
            status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            if not self._stopping:
                how = f"signal {-status}" if status < 0 else f"exit status {status}"
                print(f"The entrypoint ended with {how}. It must keep serving.", file=sys.stderr)
                exit_now(status if status > 0 else 1)

        self._waiter = threading.Thread(target=wait, daemon=True)
        self._waiter.start()

    async def stop(self) -> None:
        self._stopping = True
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGTERM)
        await asyncio.to_thread(self._waiter.join, _STOP_GRACE)


def _run(spec: WorkerSpec, main: str) -> NoReturn:
    assert spec.inner_port is not None
    port = spec.inner_port
    os.environ.update(PAR_HTTP_PORT=str(port), PAR_GRPC_PORT=str(port + GRPC_PORT_OFFSET))
    sys.argv[:] = [main]
    status = 0
    try:
        result = AgentCode(Path(spec.package)).resolve(main)()
        if inspect.isawaitable(result) or callable(result):
            asyncio.run(_finish(result, port))
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and not thread.daemon:
                thread.join()
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else int(request.code is not None)
    except BaseException as error:
        add_hint(error)
        traceback.print_exc()
        status = 1
    os._exit(status)


async def _finish(result: Any, port: int) -> None:
    if inspect.isawaitable(result):
        result = await result
    if callable(result):
        import uvicorn

        config = uvicorn.Config(result, port=port, log_config=None, access_log=False)
        await uvicorn.Server(config).serve()
    elif servers := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.gather(*servers)
