"""The supervisor's end of a worker's link: the handshake, its requests, and the hang check."""

import asyncio
import contextlib
from collections.abc import Collection
from typing import Any

from par_supervisor.core.errors import StartFailed
from par_supervisor.core.movable_link import MovableLink
from par_supervisor.workers.process import EXIT_GRACE, Process
from par_wire import messages
from par_wire.errors import AgentError
from par_wire.link import Handlers
from par_wire.spec import version_mismatch

# Each ping wakes a worker, and a hang takes a whole timeout to tell from work anyway.
_PING_SECONDS = (5.0, 30.0)


class Control(MovableLink):
    def __init__(self, process: Process) -> None:
        super().__init__()
        self.shadowed: Collection[str] = ()
        self.imported: messages.Imported | None = None
        self.hang: str | None = None  # Kept, as closing the link may make it exit at once.
        self._process = process
        self._understood: Collection[str] | None = None  # Known once it is ready.
        # A child that the worker forked may hold the other end open.
        process.exited.add_done_callback(lambda _: self.close())

    async def handshake(self, handlers: Handlers, patience: float, grace: float = 0) -> None:
        """Answer these messages, and wait for the worker to be ready. Raises StartFailed."""
        ready: asyncio.Future[messages.Ready] = asyncio.get_running_loop().create_future()

        async def note_ready(message: messages.Ready) -> None:
            ready.set_result(message)

        async def note_imports(message: messages.Imported) -> None:
            if not ready.done():
                self.imported = message

        self.answer({**handlers, messages.Ready: note_ready, messages.Imported: note_imports})
        either: list[asyncio.Future[Any]] = [ready, self._process.exited]
        await asyncio.wait(either, timeout=patience + grace, return_when=asyncio.FIRST_COMPLETED)
        if self._process.exited.done():
            raise self._process.failure()
        if not ready.done():
            await self._process.dump_stack()
            raise self._process.failure(f"was not ready within --start-timeout, {patience:g} s")
        if problem := version_mismatch(ready.result().version):
            raise StartFailed(problem)
        self._understood, self.shadowed = ready.result().capabilities, ready.result().shadowed
        for kind in messages.REQUIRED_OF_WORKERS:
            if kind.method not in self._understood:
                raise StartFailed(f"The worker does not answer `{kind.method}`, as all must.")

    def save(self) -> dict[str, Any]:
        known = {"understood": list(self._understood or ()), "shadowed": list(self.shadowed)}
        return super().save() | known

    def load(self, saved: dict[str, Any]) -> None:
        super().load(saved)
        self._understood, self.shadowed = saved["understood"], saved["shadowed"]

    async def tell(self, message: messages.Message[None]) -> None:
        """Wait for the reply, unless the worker has ended or has no use for this message.

        One that is still starting is told everything, since it may already call other agents.
        """
        if self._understood is None or message.method in self._understood:
            with contextlib.suppress(AgentError):
                await self.ask(message)

    async def describe(self, patience: float) -> list[dict[str, Any]]:
        try:
            async with asyncio.timeout(patience):
                exports = await self.ask(messages.Describe())
                return [{k: v for k, v in vars(it).items() if v is not None} for it in exports]
        except (AgentError, TimeoutError):
            died = await self._process.wait_exit(0.2)
            raise self._process.failure(None if died else "did not list its exports") from None

    async def ping(self) -> messages.Liveness:
        return await self.ask(messages.Ping())

    async def find_hang(self, timeout: float, grace: float, longest_overrun: float) -> str:
        """Ping until the worker hangs, and say how. A call may hold its loop for `timeout`."""
        shortest, longest = _PING_SECONDS
        while True:
            await asyncio.sleep(min(timeout, longest, max(shortest, timeout / 10)))
            try:
                async with asyncio.timeout(timeout + grace):
                    overrun = (await self.ping()).overrun
            except TimeoutError:
                await self._process.dump_stack()
                self.hang = f"hung: it did not answer for {timeout + grace:g} s"
                self.close()
                return self.hang
            except AgentError:
                await self._process.wait_exit(EXIT_GRACE)
                self.close()
                return "lost its link to the supervisor"
            if overrun > longest_overrun:
                await self._process.dump_stack()
                return f"hung: a handler ran on for {overrun:.0f} s past its timeout"
