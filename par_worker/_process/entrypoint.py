"""Runs a self-serving entrypoint as the main function of a process of its own.

That way it may install signal handlers and run any event loop, as it would without PAR.
"""

import asyncio
import inspect
import os
import socket
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, NoReturn

from par_wire.spec import WorkerSpec
from par_worker._exports.hints import add_hint
from par_worker._exports.loading import AgentCode
from par_worker._program.process import ProcessGroup, Program
from par_worker.sandbox.marks import die_with_parent


def fork_entrypoint(
    spec: WorkerSpec, main: str, variables: dict[str, str], private: list[socket.socket]
) -> Program:
    """Call it before the event loop and gRPC start. The child closes the `private` sockets."""
    parent, group = os.getpid(), ProcessGroup()
    if (pid := os.fork()) == 0:
        group.join()
        for each in private:
            each.close()
        die_with_parent(parent)
        os.environ.update(variables)
        _run(spec, main)
    return Program(
        "The entrypoint", group, lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    )


def _run(spec: WorkerSpec, main: str) -> NoReturn:
    assert spec.inner_port is not None
    sys.argv[:] = [main]
    status = 0
    try:
        result = AgentCode(Path(spec.package)).resolve(main)()
        if inspect.isawaitable(result) or callable(result):
            asyncio.run(_finish(result, spec.inner_port))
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
