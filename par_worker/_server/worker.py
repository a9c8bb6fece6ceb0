"""One worker: HTTP and gRPC on one event loop, from loading the agent to draining it."""

import asyncio
import contextlib
import math
import os
import signal
import socket
from functools import partial
from pathlib import Path
from typing import Any, cast

import grpc

from apkg_tools.manifest import Manifest
from par_wire import messages
from par_wire.errors import AgentError, cut_off
from par_wire.http.config import CLIENT_TIMEOUT
from par_wire.http.host import HttpHost, listen
from par_wire.link import Link
from par_wire.protos.agent_pb2_grpc import add_AgentServicer_to_server
from par_wire.rpc.services import add_standard_services
from par_wire.rpc.status import server_options
from par_wire.spec import WorkerSpec, grpc_socket, http_socket
from par_worker import sandbox
from par_worker._calls.peers import LocalPeers
from par_worker._calls.remote import WithRemotes
from par_worker._exports.agent import Agent, settle
from par_worker._exports.agent_import import import_agent
from par_worker._mcp.server import McpServer
from par_worker._program.server import ProgramServer
from par_worker._runtime.event_loop import WorkerLoop
from par_worker._runtime.runtime import Runtime
from par_worker._server.admission import Admission
from par_worker._server.agent_service import AgentService
from par_worker._server.http_app import WorkerApp
from par_worker._server.lazy_grpc import LazyServer
from par_worker._server.own_services import AdmissionInterceptor

_SIGNAL_DRAIN = 30.0
# The supervisor decides when its connections close; that leaves no race over an idle one.
_SUPERVISED_KEEP_ALIVE = 10**8


class PortTaken(Exception):
    """One of the worker's two ports is in use."""


class Worker:
    def __init__(
        self,
        spec: WorkerSpec,
        manifest: Manifest,
        link: Link | None,
        mcp_server: McpServer | None = None,
    ) -> None:
        self._mcp_server = mcp_server
        self._spec = spec
        self._manifest = manifest
        self._link = link
        self._drain_for: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self._cause = cut_off("stopped", f"A signal stopped this worker of {manifest.name}")
        peers = LocalPeers(link)
        self.runtime = Runtime(
            manifest,
            Path(spec.workspace),
            WithRemotes(peers),
            link=link,
            temp=spec.temp,
            mode="worker" if link else "standalone",
            isolation=spec.isolation,
            limits=spec.limits,
            secrets=spec.secrets,
            runtime_python=spec.runtime_python,
            mounts=spec.mounts if link else None,
        )
        self._admission = Admission(self.runtime, spec.ticket_key)
        self._program = ProgramServer(spec, self.runtime) if manifest.serves_itself else None
        if link:
            link.answer(
                {
                    messages.Ping: self._ping,
                    messages.Describe: self._describe,
                    messages.CallsFinished: self._calls_finished,
                    messages.EndStreams: self._admission.end_streams,
                    messages.Exit: self._exit,
                    messages.Withdraw: self._admission.withdraw,
                    messages.RouteChanged: peers.route_changed,
                    messages.Report: self.runtime.reporter.report,
                }
            )

    async def start(self) -> None:
        spec, manifest = self._spec, self._manifest
        has_own_services = bool(manifest.grpc or manifest.serves_itself)
        self._grpc = LazyServer(
            partial(
                grpc.aio.server,
                options=server_options(spec.limits.body),
                interceptors=[AdmissionInterceptor(self._admission)] if has_own_services else None,
            )
        )
        listeners = self._bind()
        if spec.sealed and not spec.routed:
            sandbox.deny_sockets()
        if not manifest.runs_program:
            loop = cast(WorkerLoop, self.runtime.loop)
            found: list[messages.Imported | None] = []
            await loop.while_paused(lambda: found.append(import_agent(spec, manifest)))
            if self._link and found[0]:
                with contextlib.suppress(AgentError):  # It only makes later starts quicker.
                    await self._link.ask(found[0])
        self.agent = Agent(manifest, Path(spec.package))
        await self.agent.load_app()
        if (inner := self._program) is not None:
            await inner.ready()
            self.agent.app = inner
            self.agent.exports.update(inner.exports)
        if self._mcp_server is not None:
            self.agent.exports.update(await self._mcp_server.open())
        self._http = HttpHost(
            WorkerApp(self.agent, self._admission, supervised=self._link is not None),
            keep_alive=_SUPERVISED_KEEP_ALIVE if self._link else 75,
            client_timeout=math.inf if self._link else CLIENT_TIMEOUT,
            max_message=spec.limits.body,
            date_header=self._link is None,
        )
        await self._http.start(listeners)
        await self._start_grpc(inner)

    async def serve_until_stopped(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop, _SIGNAL_DRAIN)
        orphaned = loop.create_task(self._exit_with_supervisor())
        seconds = await self._drain_for
        if self._link is None:
            self._http.stop_accepting()
        await self._admission.drain(seconds, self._cause)
        await self._http.close()
        if self._program is not None:
            self._program.close()
        await self._grpc.close(0.2)
        await self.runtime.close()
        orphaned.cancel()

    def _bind(self) -> list[socket.socket]:
        spec = self._spec
        try:
            listeners = [listen(spec.host, spec.http_port)]
            self._grpc.listen_on_port(spec.host, spec.grpc_port)
        except (OSError, RuntimeError) as error:
            raise PortTaken(f"Can't listen on {spec.http_port} and {spec.grpc_port}") from error
        if spec.sockets is not None:
            private = socket.socket(socket.AF_UNIX)
            private.bind(http_socket(spec.sockets))
            listeners.append(private)
            self._grpc.listen_on_path(grpc_socket(spec.sockets))
        return listeners

    async def _start_grpc(self, inner: ProgramServer | None) -> None:
        server: Any = self._grpc
        add_AgentServicer_to_server(AgentService(self.agent, self._admission), server)
        if self._manifest.grpc:
            await settle(self.agent.code.resolve(self._manifest.grpc)(server))
        await add_standard_services(server, server.services + (inner.services if inner else []))
        if inner is not None:
            self._grpc.add_generic_rpc_handlers([inner])
        await self._grpc.serve()

    def _stop(self, seconds: float) -> None:
        if self._drain_for.done():
            os._exit(1)  # Asked twice.
        self._drain_for.set_result(seconds)

    async def _exit_with_supervisor(self) -> None:
        if self._link is not None:
            await self._link.closed.wait()
            os._exit(1)

    async def _ping(self, _: messages.Ping) -> messages.Liveness:
        busy = self._program is not None and await self._program.health.is_busy()
        idle_for = 0.0 if busy else self._admission.idle_for()
        return messages.Liveness(idle_for, self.runtime.longest_overrun())

    async def _calls_finished(self, _: messages.CallsFinished) -> None:
        await self._admission.calls_finished()
        if self._program is not None:
            await self._program.health.work_finished()

    async def _describe(self, _: messages.Describe) -> list[dict[str, Any]]:
        return self.agent.describe() + ([self._mcp_server.describe()] if self._mcp_server else [])

    async def _exit(self, message: messages.Exit) -> None:
        self._cause = AgentError(*message.cause)
        with contextlib.suppress(asyncio.InvalidStateError):
            self._drain_for.set_result(0.0)
