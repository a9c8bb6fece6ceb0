"""The worker's end of one running session program. Nothing that arrives from it is trusted."""

import asyncio
import select
import signal
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from par_python_exec.executors.streams import Reader, Writer
from par_python_exec.models import Variable
from par_python_exec.output import Output, StreamName
from par_python_exec.program import frames
from par_python_exec.program.processes import Meter
from par_python_exec.settings import Settings

_WAIT_FOR_EXIT_CODE = 1.0
_SIGNAL = TypeAdapter(tuple[PositiveInt, NonNegativeInt])


class Failure(NamedTuple):
    """Why the worker stopped some code, or why a session ended."""

    error_type: str
    message: str


CLOSED = Failure("SessionClosed", "The session was closed.")


def crash(exit_code: int | None) -> Failure:
    if exit_code is None:
        how = "ended"
    elif exit_code >= 0:
        how = f"exited with status {exit_code}"
    else:
        how = f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return Failure("SessionCrashed", f"The session's process {how}.")


class Reply(BaseModel):
    id: int
    result: Any = None
    results: dict[str, Any] = Field(default_factory=dict)
    variables: dict[str, Variable] = Field(default_factory=dict)
    error: str | None = None
    error_type: str | None = None


class Interpreter(ABC):
    def __init__(self, settings: Settings) -> None:
        self.meter = Meter()
        self.output = Output(settings.max_output)
        self.stopped_for: Failure | None = None
        self.ended_by: Failure | None = None
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._frames = frames.FrameReader()
        self._requests = 0
        self._reply: asyncio.Future[Reply | None] | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._readers: list[Reader] = []
        self._pipes = select.poll()
        self._cleanup: asyncio.Task[None] | None = None

    def connect(self, channel: int, **outputs: int) -> None:
        """Takes over the descriptors of the channel, and of the pipes `stdout` and `stderr`."""
        self._writer = Writer(channel)
        self._channel = Reader(channel, self._read_channel, self._channel_closed)
        names: tuple[StreamName, ...] = ("stdout", "stderr")
        self._readers = [self._capture(name, outputs[name]) for name in names if name in outputs]

    @property
    def running(self) -> bool:
        return self._reply is not None

    async def ask(self, request: dict[str, Any], timeout: float) -> Reply | None:
        """Sends a request and returns the reply, or None if the session ended first."""
        self.stopped_for = None
        if self.ended_by:
            return None
        self._requests += 1
        reply: asyncio.Future[Reply | None] = self._loop.create_future()
        self._reply = reply
        self._timers.append(self._loop.call_later(timeout, self._time_out, timeout))
        self._send(frames.pack_json(frames.REQUEST, request | {"id": self._requests}))
        return await reply

    def stop(self, failure: Failure) -> None:
        """Interrupts the running code, and ends the session if that does not stop it."""
        if not self.running or self.stopped_for:
            return
        self.stopped_for = failure
        grace = self._settings.interrupt_grace_seconds
        self._interrupt()
        # The first interrupt is lost if it comes before the code has begun.
        self._timers.append(self._loop.call_later(grace / 2, self._interrupt))
        self._timers.append(self._loop.call_later(grace, self.end, failure))

    def end(self, failure: Failure) -> None:
        if self.ended_by:
            return
        self.ended_by = failure
        self._finish(None)
        self._writer.close()
        for reader in (self._channel, *self._readers):
            reader.close()
        self._cleanup = self._loop.create_task(self._destroy())

    async def wait_closed(self) -> None:
        """After `end`, waits until none of its processes is left."""
        if self._cleanup:
            await self._cleanup

    def take_output(self) -> Output:
        taken, self.output = self.output, Output(self._settings.max_output)
        return taken

    @abstractmethod
    def _interrupt(self) -> None: ...

    @abstractmethod
    async def _destroy(self) -> None: ...

    def _pass_signal(self, pid: int, number: int) -> None:
        raise frames.ProtocolError("a signal that the session could send itself")

    def _send(self, data: bytes) -> None:
        self._writer.write(data)

    def _receive(self, data: bytes) -> bool:
        """Handles data from the session. Returns True if reading should slow down."""
        flooding = False
        for kind, payload in self._frames.feed(data):
            if kind == frames.IMAGE and payload.startswith(frames.PNG_SIGNATURE):
                flooding = self.output.add_image(payload)
            elif kind == frames.SIGNAL and len(payload) < 100:
                self._pass_signal(*_SIGNAL.validate_json(payload))
                flooding = True
            elif kind == frames.REPLY and not frames.is_too_dense(payload):
                reply = Reply.model_validate_json(payload)
                if not self.running or reply.id != self._requests:
                    raise frames.ProtocolError("a reply that was not asked for")
                self._finish(reply)
            else:
                raise frames.ProtocolError("a frame that the session program never sends")
        return flooding

    def _read_channel(self, data: bytes) -> bool:
        try:
            return self._receive(data)
        except (frames.ProtocolError, ValidationError):
            message = "The code wrote to the session's own connection, or broke its program."
            self.end(Failure("SessionCrashed", message))
            return False

    def _channel_closed(self) -> None:
        self._timers.append(self._loop.call_later(_WAIT_FOR_EXIT_CODE, self.end, crash(None)))

    def _capture(self, name: StreamName, descriptor: int) -> Reader:
        self._pipes.register(descriptor, select.POLLIN)
        return Reader(descriptor, lambda data: self.output.write(name, data))

    def _time_out(self, timeout: float) -> None:
        message = f"The code ran past its timeout of {timeout:g} s. Raise `timeout`, or do less."
        self.stop(Failure("TimeoutError", message))

    def _finish(self, reply: Reply | None) -> None:
        if self._pipes.poll(0):  # what was printed before the reply is in the pipes by now
            for reader in self._readers:
                reader.drain()
        while self._timers:
            self._timers.pop().cancel()
        waiting, self._reply = self._reply, None
        if waiting and not waiting.done():
            waiting.set_result(reply)
