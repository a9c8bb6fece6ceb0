"""The supervisor's own connections to a worker's command, which spare most HTTP calls a hop."""

import math
import socket
import time
from collections.abc import Awaitable, Callable

from apkg_tools.manifest import Manifest
from par_wire.errors import AgentError
from par_wire.http.program import InternalPaths, export_target, post_input
from par_wire.http.upstream import Upstream
from par_wire.http.upstream_connection import UpstreamConnection, UpstreamRequest
from par_wire.interrupts import Interruptible

# The worker has pages of its own for these, in case the program has none.
_WORKER_PAGES = frozenset({b"/health", b"/docs", b"/openapi.json"})


class ProgramClient:
    """The worker doesn't see these calls, so this notes what idling and upgrades need to know."""

    def __init__(self, manifest: Manifest, connect: Callable[[], Awaitable[socket.socket]]) -> None:
        # The exports whose input needs no check, and the path of each.
        self.targets = {
            export.name: export_target(export)
            for export in manifest.exports
            if export.kind == "http" and not export.input_schema
        }
        self.streams: set[Interruptible] = set()
        self.last_call = -math.inf
        self._upstream = Upstream(connect)
        self._internal = InternalPaths(manifest)
        self._timeout = manifest.timeout
        self._has_ui = manifest.ui is not None

    def serves(self, path: bytes) -> bool:
        """Whether a request for this path may skip the worker. Raises if the path is internal."""
        self._internal.check(path)
        return path not in _WORKER_PAGES and not (self._has_ui and path.startswith(b"/ui"))

    def send(self, request: UpstreamRequest) -> Awaitable[UpstreamConnection]:
        return self._upstream.send(request, self._timeout)

    def post(self, export: str, lines: bytes, body: bytes) -> Awaitable[UpstreamConnection]:
        return post_input(self._upstream, self.targets[export], lines, body, self._timeout)

    def note_call(self) -> None:
        self.last_call = time.monotonic()

    def end_streams(self, cause: AgentError) -> None:
        for stream in self.streams:
            stream.interrupt(cause)

    def close(self) -> None:
        self._upstream.close()
