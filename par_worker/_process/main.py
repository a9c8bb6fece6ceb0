"""A worker's main function, supervised or standalone."""

import asyncio
import faulthandler
import logging
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

import setproctitle
import yaml

from apkg_tools.layout import import_roots
from apkg_tools.manifest import Manifest
from par_wire.errors import AgentError
from par_wire.http.lifespan import StartupFailed
from par_wire.link import Link
from par_wire.messages import Ready
from par_wire.spec import EXIT_LOAD_FAILED, EXIT_PORT_TAKEN, STACK_SIGNAL, VERSION, WorkerSpec
from par_worker._exports.hints import add_hint
from par_worker._exports.loading import LoadError
from par_worker._mcp.server import McpServer
from par_worker._process.program import start_program
from par_worker._process.tagged_output import tag_output
from par_worker._program.outbound import OutboundCalls
from par_worker._program.process import Program
from par_worker._runtime.event_loop import new_loop
from par_worker._runtime.runtime import settings_for
from par_worker._server.shadowed import shadowed_paths
from par_worker._server.worker import PortTaken, Worker

_OWN_FRAMES = (str(Path(__file__).parents[1]), str(Path(asyncio.__file__).parent), "<frozen")


def run_worker(
    spec: WorkerSpec, link: socket.socket | None, announce: Callable[[], None] = lambda: None
) -> NoReturn:
    manifest = Manifest.model_validate(spec.manifest)
    setproctitle.setproctitle(f"par-worker {manifest.name} {manifest.version}")
    faulthandler.enable()
    if manifest.command and manifest.health:  # The worker's own stacks would only hide the cause.
        silence = f"The program does not answer GET {manifest.health}.\n".encode()
        signal.signal(STACK_SIGNAL, lambda *_: os.write(2, silence))
    else:
        faulthandler.register(STACK_SIGNAL)
    if link and os.environ.get("PAR_LOG_FORMAT") == "json":
        tag_output()
    _show_logs()
    _publish_variables(spec, manifest, "worker" if link else "standalone")
    outbound = OutboundCalls() if manifest.serves_itself else None
    try:
        program = start_program(spec, manifest, link, outbound) if outbound else None
        if mcp_server := (McpServer(spec, manifest) if manifest.mcp_server else None):
            program = mcp_server.program
    except LoadError as error:
        print(error, file=sys.stderr)
        exit_now(EXIT_LOAD_FAILED if link else 1)
    os.register_at_fork(after_in_child=partial(_default_signals, os.getpid()))
    loop = new_loop([*map(str, import_roots(Path(spec.package))), *sys.path])
    status = loop.run(_serve(spec, manifest, link, program, outbound, mcp_server, announce))
    exit_now(status if link else min(status, 1))  # Only a supervisor tells the failures apart.


async def _serve(
    spec: WorkerSpec,
    manifest: Manifest,
    link_socket: socket.socket | None,
    program: Program | None,
    outbound: OutboundCalls | None,
    mcp_server: McpServer | None,
    announce: Callable[[], None],
) -> int:
    link = Link(trusts=True) if link_socket else None
    worker = Worker(spec, manifest, link, mcp_server)
    if link and link_socket:
        await link.open(link_socket)
    if program:
        program.watch(exit_now)
    if outbound:
        await outbound.serve(worker.runtime)
    try:
        await worker.start()
    except PortTaken as error:
        print(f"{error}: {error.__cause__}. Choose another port.", file=sys.stderr)
        return EXIT_PORT_TAKEN
    except StartupFailed as failure:
        if hint := add_hint(failure):
            print(hint, file=sys.stderr)
        return EXIT_LOAD_FAILED
    except BaseException as error:
        _explain(error)
        return EXIT_LOAD_FAILED
    if link:
        await link.ask(Ready(VERSION, link.capabilities, tuple(shadowed_paths(worker.agent.app))))
    announce()
    await worker.serve_until_stopped()
    if program:
        await program.stop()
    return 0


def exit_now(status: int) -> NoReturn:
    """Skips the interpreter's own clean-up, which joins handler threads that may be stuck."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _default_signals(worker: int) -> None:
    """Reset a forked child's signals, or a SIGTERM for it would stop the worker's own loop."""
    if os.getppid() == worker:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _show_logs() -> None:
    """Print PAR's logs. The root logger is left alone, for the agent's `logging.basicConfig`."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    for name in ("par", "uvicorn"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _publish_variables(spec: WorkerSpec, manifest: Manifest, mode: str) -> None:
    os.environ.update(
        PAR_MODE=mode,
        PAR_HTTP_PORT=str(spec.http_port),
        PAR_GRPC_PORT=str(spec.grpc_port),
        AGENT_NAME=manifest.name,
        AGENT_MODE=manifest.mode,
        AGENT_CODE_PATH=spec.package,
        WORKSPACE_PATH=spec.workspace,
    )
    if settings := settings_for(manifest, mode):
        path = Path(spec.temp, "config.yaml")
        path.write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
        os.environ["CONFIG_PATH"] = str(path)


def _explain(error: BaseException) -> None:
    """Print why the agent did not load, from its own first frame on."""
    if isinstance(error, LoadError | AgentError):
        print(error, file=sys.stderr)
        return
    add_hint(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if not frame.filename.startswith(_OWN_FRAMES) and "importlib" not in frame.filename
    ]
    print("".join(report.format()), end="", file=sys.stderr)
    if isinstance(error, ModuleNotFoundError):
        print("If that is a library, add it to `dependencies` in agent.yaml.", file=sys.stderr)
