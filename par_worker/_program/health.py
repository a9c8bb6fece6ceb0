"""Asks a program whether it is ready, alive or busy, and says why one never became ready."""

import asyncio
import contextlib
import json
import time

from apkg_tools.manifest import Manifest
from par_wire.http.upstream import Upstream
from par_wire.http.upstream_connection import Broken, NotSent, UpstreamRequest
from par_wire.spec import WorkerSpec
from par_worker._exports.loading import LoadError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1
_PROBE_TIMEOUT = 5.0
_LONGEST_REPLY = 64 * 1024
# In the reply of Bedrock AgentCore's /ping, while the app works in the background.
_BUSY = "HealthyBusy"
_BUSY_POLL = 1.0
_NOT_LISTENING = "Nothing listens."


class Health:
    def __init__(self, manifest: Manifest, upstream: Upstream, spec: WorkerSpec) -> None:
        self._manifest = manifest
        self._upstream = upstream
        self._spec = spec
        self._path = manifest.health or ("/health" if manifest.main else None)

    async def wait_until_ready(self, patience: float | None) -> None:
        began = time.monotonic()
        problem = None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while problem := await self._why_not_ready():
                    # A quick program is noticed at once, and a slow one isn't slowed further.
                    pause = (time.monotonic() - began) / 20
                    await asyncio.sleep(min(max(pause, _FIRST_PAUSE), _LONGEST_PAUSE))
                return
        problem = problem or f"GET {self._path} got no answer."
        if problem is _NOT_LISTENING:
            problem = self._where_it_listens()
        raise LoadError(f"The program was not ready within --start-timeout. {problem}")

    async def is_busy(self) -> bool:
        """Waits for as long as the program gives no answer, so that its hang is the worker's."""
        while self._manifest.health:
            with contextlib.suppress(NotSent, Broken, TimeoutError):
                return _says_busy((await self._get(self._manifest.timeout))[1])
            await asyncio.sleep(_BUSY_POLL)
        return False

    async def work_finished(self) -> None:
        while await self.is_busy():
            await asyncio.sleep(_BUSY_POLL)

    async def _why_not_ready(self) -> str | None:
        if self._path is None:
            return None if await self._upstream.accepts() else _NOT_LISTENING
        try:
            status, body = await self._get(_PROBE_TIMEOUT)
        except NotSent:
            return _NOT_LISTENING
        except (Broken, TimeoutError):
            return f"GET {self._path} got no answer in HTTP."
        # An entrypoint need not have the route.
        if status < (300 if self._manifest.health else 500):
            return None
        said = " ".join(body[:300].decode(errors="replace").split())
        return f"`health` needs a 2xx, and GET {self._path} answered {status}: {said}"

    async def _get(self, timeout: float) -> tuple[int, bytes]:
        head = f"GET {self._path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"
        reply = await self._upstream.send(UpstreamRequest(head.encode()), timeout)
        try:
            return reply.status, await reply.read_all(_LONGEST_REPLY)
        except OverflowError:
            return reply.status, b""
        finally:
            reply.release()

    def _where_it_listens(self) -> str:
        import psutil  # Only a failed start pays for it.

        variable = "$PAR_HTTP_PORT" if self._manifest.main else "$PORT"
        expected = (
            f"port {self._manifest.port}" if self._manifest.port else f"the port in {variable}"
        )
        ports: set[int] = set()
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                sockets = process.net_connections("tcp")
                ports |= {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
        if self._spec.inner_port in ports:
            return f"It listens on {expected}, but not at 127.0.0.1. Have it listen there."
        if not ports:
            return f"It never listened. It must serve HTTP on {expected}."
        fix = "" if self._manifest.main else " Set `port` to the one that it uses."
        # Without the whole network, every port is redirected, and these are not its own numbers.
        listed = "another port" if self._spec.sealed else ", ".join(map(str, sorted(ports)))
        return f"It listens on {listed}, and not on {expected}.{fix}"


def _says_busy(body: bytes) -> bool:
    try:
        return bool(json.loads(body)["status"] == _BUSY)
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
