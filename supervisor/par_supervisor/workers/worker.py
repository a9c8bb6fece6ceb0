"""One worker: its process, the link that controls it, and the client that sends it calls."""

import asyncio
import contextlib
import math
import signal
from functools import partial
from pathlib import Path

from par_supervisor.store.revision import Revision
from par_supervisor.workers.client import Client
from par_supervisor.workers.control import Control
from par_supervisor.workers.network import WorkerNetwork
from par_supervisor.workers.process import EXIT_GRACE, Process
from par_supervisor.workers.program import ProgramClient
from par_supervisor.workers.reasons import Reason
from par_wire.errors import AgentError, worker_died
from par_wire.messages import Cause, EndStreams, Exit
from par_wire.spec import WorkerSpec

_TERM_GRACE = 0.5


def installs_folder(temp: Path) -> Path:
    """Where a worker with this temporary folder may read what `ctx.install` makes for it."""
    return temp.with_name(f"{temp.name}-installs")


class Worker:
    def __init__(
        self,
        revision: Revision,
        spec: WorkerSpec,
        process: Process,
        client: Client,
        network: WorkerNetwork,
        resources: contextlib.AsyncExitStack,
    ) -> None:
        self.revision = revision
        self.spec = spec
        self.code = ""  # The key of the installed code that it began with.
        self.http_port, self.grpc_port = spec.http_port, spec.grpc_port
        self.temp = Path(spec.temp)
        self.inherited = False  # Whether it is from before a reload.
        self.outdated = False  # Whether that reload was to other code.
        self.process = process
        self.control = Control(process)
        self.client = client
        if revision.manifest.command and spec.inner_port:
            connect = partial(network.connect, spec.inner_port)
            client.program = ProgramClient(revision.manifest, connect)
        self.network = network
        self.exited = process.exited
        self.reason = Reason.STOP  # Why it is ended, once it retires.
        self.stop_by = math.inf  # When a stop cuts off its runs, on the monotonic clock.
        self.told_to_exit = False
        self.warning = ""  # From `ctx.set_warning`.
        self._resources = resources
        self._destroying: asyncio.Future[None] | None = None

    @property
    def cause(self) -> Cause:
        """What the calls that it cuts off are told."""
        return Cause.of(self.reason.error(self.revision.manifest.name))

    def loss(self) -> AgentError:
        """For a call that it left without an answer. It crashed, unless it was told to exit."""
        name = self.revision.manifest.name
        return self.reason.error(name) if self.told_to_exit else worker_died(name)

    def note_reason(self, reason: Reason) -> bool:
        """Note why it will be ended. False if that is settled: it was told to exit, or has."""
        if self.told_to_exit or self.exited.done():
            return False
        self.reason = reason
        return True

    def condemn(self, reason: Reason) -> bool:
        """As `note_reason`, just before a kill, so that its calls don't report a crash."""
        if noted := self.note_reason(reason):
            self.told_to_exit = True
        return noted

    def stop_at(self, deadline: float, reason: Reason) -> None:
        """Note that a stop will cut off its runs too, unless an earlier one will."""
        if deadline < self.stop_by and not self.told_to_exit:
            self.stop_by, self.reason = deadline, reason

    async def end_streams(self) -> None:
        if self.client.program is not None:
            self.client.program.end_streams(AgentError(*self.cause))
        await self.control.tell(EndStreams(self.cause))

    async def finish(self) -> None:
        """Have it cut off its calls and exit; then SIGTERM. `destroy` deals with what is left."""
        self.condemn(self.reason)
        if self.client.program is not None:  # A server may wait for these before it exits.
            self.client.program.end_streams(AgentError(*self.cause))
            self.client.program.close()
        with contextlib.suppress(TimeoutError, AgentError):
            async with asyncio.timeout(EXIT_GRACE):
                await self.control.ask(Exit(self.cause))
                await asyncio.shield(self.exited)
        self.process.send_signal(signal.SIGTERM)
        await self.process.wait_exit(_TERM_GRACE)

    def release(self) -> None:
        """Leave it to a successor. The calls in flight go on, and nothing here can end it."""
        self.process.released = True
        self.process.output.release()
        self.control.close()
        self._destroying = asyncio.get_running_loop().create_future()
        self._destroying.set_result(None)

    async def destroy(self) -> None:
        """Kill its whole tree and free what it held, even if the caller is cancelled."""
        if self._destroying is None:
            self.process.send_signal(signal.SIGKILL)
            self._destroying = asyncio.create_task(self._destroy())
        try:
            await asyncio.shield(self._destroying)
        except asyncio.CancelledError:
            await asyncio.wait([self._destroying])
            raise

    async def _destroy(self) -> None:
        await self.process.kill()
        await self.client.close(self.loss())
        self.control.close()
        self.control.answer({})  # Handlers refer back to this, which would delay its collection.
        await self._resources.aclose()
