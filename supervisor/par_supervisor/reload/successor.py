"""The old supervisor's side of a reload: the new process, until it has taken over."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from par_supervisor.reload import channel
from par_supervisor.system.reaper import Reaper, describe_exit
from par_wire.errors import AgentError

_OUTPUT_KEPT = 3000
_EXIT_GRACE = 5.0


def reload_failed(why: str, status: int = 409) -> AgentError:
    return AgentError(
        "reload_failed", f"PAR was not reloaded, and serves on as it was. {why}", status
    )


@dataclass(frozen=True)
class Invocation:
    """How this supervisor was started. Its successor is started in the same way."""

    arguments: Sequence[str]
    variables: Mapping[str, str]


class Successor:
    def __init__(self, end: socket.socket, patience: float) -> None:
        self.took_over = False
        self._channel = end
        self._patience = patience

    async def until_ready(self) -> None:
        self._channel.setblocking(False)
        async with asyncio.timeout(self._patience):
            if not await asyncio.get_running_loop().sock_recv(self._channel, len(channel.READY)):
                raise ConnectionResetError

    def hand_over(self, state: dict[str, Any]) -> dict[str, Any]:
        """Blocks the loop, so that the state stays true. Returns what it says of itself."""
        self._channel.settimeout(self._patience)
        channel.send(self._channel, state)
        answer: dict[str, Any] = channel.receive(self._channel)
        return answer

    def let_go(self) -> None:
        self.took_over = True
        with contextlib.suppress(OSError):  # If it has died, the keeper ends PAR.
            self._channel.sendall(channel.GO)


def _unnamed_file() -> IO[bytes]:
    """In memory, so that it needs no disk. Some Pythons, such as conda's, can't make that kind."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("successor"), "rb")
    return tempfile.TemporaryFile()


@contextlib.asynccontextmanager
async def start_successor(
    reaper: Reaper, invocation: Invocation, patience: float
) -> AsyncIterator[Successor]:
    """It is killed at the block's end, unless it has taken over. Its failure is an AgentError."""
    ours, theirs = socket.socketpair()
    with ours, _unnamed_file() as output:
        with theirs, open(os.dup(1), "wb") as stdout, open(os.dup(2), "wb") as stderr:
            kept = [theirs.fileno(), stdout.fileno(), stderr.fileno()]
            pid, exited = await reaper.spawn_lasting(
                [sys.executable, "-P", "-m", "par_supervisor", *invocation.arguments],
                {
                    **invocation.variables,
                    channel.VARIABLE: ",".join(map(str, [reaper.adopter, *kept])),
                },
                output=output.fileno(),
                keep=kept,
                cwd=".",
            )
        successor = Successor(ours, patience)
        try:
            await successor.until_ready()
            yield successor
        except TimeoutError:
            raise reload_failed(f"The new supervisor took more than {patience:g} s.", 500) from None
        except ConnectionError:
            await asyncio.wait([exited], timeout=_EXIT_GRACE)
            ending = describe_exit(exited.result()) if exited.done() else "stopped answering"
            output.seek(max(0, os.fstat(output.fileno()).st_size - _OUTPUT_KEPT))
            said = output.read().decode(errors="replace").strip().removeprefix("Error: ")
            raise reload_failed(
                f"The new supervisor {ending}{said and ':'}\n{said}".strip(), 500
            ) from None
        finally:
            if not (successor.took_over or exited.done()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
