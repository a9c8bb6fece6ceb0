"""Tells an agent's log which hosts it was refused, and what would allow them."""

import asyncio
import contextlib
import json
import shlex
import threading
import time
from ipaddress import ip_network

from apkg_tools.manifest import Manifest
from apkg_tools.manifest.network import WEB_PORTS, Host
from par_supervisor.core.errors import StartFailed, summary_of
from par_supervisor.workers.logs import AgentLog
from par_worker.sandbox.broker import Refusal

# Each refusal is noted once in this long, and no more than this many of them.
_PERIOD = 60.0
_MOST = 50


class RefusalLog:
    def __init__(self, log: AgentLog, manifest: Manifest, in_pod: bool) -> None:
        self._manifest = manifest
        self._latest: str | None = None
        self._log = log
        self._in_pod = in_pod
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._noted: set[Refusal] = set()
        self._period_ends = 0.0

    def narrowed(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._log.note("Old workers are now held to the new `network`")

    def explain(self, failure: StartFailed) -> StartFailed:
        """Add the latest refusal, since a program's own error seldom says that there was one."""
        if self._latest is None:
            return failure
        hint = "" if self._in_pod else "\nTo set it together with a package, use deploy --set."
        explained = StartFailed(f"{failure.message.rstrip()}\n{self._latest}{hint}", failure.code)
        explained.details = failure.details or {"summary": summary_of(failure)}
        return explained

    def report(self, refusal: Refusal) -> None:
        """The broker's threads call this."""
        with self._lock:
            if time.monotonic() > self._period_ends:
                self._noted.clear()
                self._period_ends = time.monotonic() + _PERIOD
            # A client tries each of a name's addresses, and one line says it all.
            key = refusal._replace(address=None) if refusal.name else refusal
            if key in self._noted or len(self._noted) == _MOST:
                return
            self._noted.add(key)
        self._latest = self._describe(refusal)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._log.note, self._latest)

    def _describe(self, refusal: Refusal) -> str:
        if refusal.address is None:
            assert refusal.name
            fix = self._allowing(Host(refusal.name), " on ports 80 and 443")
            return f"Refused to look up {refusal.name}, which is not in `network`. {fix}"
        address = Host(ip_network(refusal.address), refusal.port)
        host = Host(refusal.name, refusal.port) if refusal.name else address
        what = f"Refused a connection to {host}" + (f" ({address})" if refusal.name else "")
        if refusal.reason == "denied":
            return f"{what}. To allow it, take that address out of the supervisor's --deny-network."
        if refusal.reason == "private":
            why = "a package's names and wide blocks can't lead to a private address"
            return f"{what}: {why}. {self._allowing(None)}"
        entry = Host(host.where) if host.port in WEB_PORTS else host
        return f"{what}, which is not in `network`. {self._allowing(entry)}"

    def _allowing(self, more: Host | None, ports: str = "") -> str:
        listed = self._manifest.network if isinstance(self._manifest.network, list) else []
        hosts = json.dumps([*listed, *([str(more)] if more else [])])
        if self._in_pod:
            return f"To allow it{ports}, give the Agent's spec.config the key network: '{hosts}'"
        command = ["par-supervisor", "config", "set", self._manifest.name, f"network={hosts}"]
        return f"To allow it{ports}: {shlex.join(command)}"
