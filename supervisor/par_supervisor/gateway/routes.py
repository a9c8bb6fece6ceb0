"""Carries an HTTP request or a WebSocket to an agent's own app, and its reply back."""

from functools import partial
from urllib.parse import parse_qsl

from par_supervisor.gateway.observed import OWN_ROUTE, ObservedCall
from par_supervisor.gateway.proxy import ProxiedRequest, pass_or_cut, public_headers
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError
from par_wire.headers import REQUEST_ID, TICKET, TRACE
from par_wire.http.messages import Headers
from par_wire.http.relay import IncomingBody, end_to_end, header_lines, request_target
from par_wire.http.upstream_connection import Broken
from par_wire.http.websocket import relay_websocket

_OURS = (b"par-", b"x-forwarded-for", b"x-forwarded-pr", b"x-request-id")
# A process's sockets close a moment before its exit can be collected.
_EXIT_SHOWS_WITHIN = 0.25


class ProxiedRoute(ProxiedRequest):
    """A request for the agent's own app, or one of the worker's pages."""

    __slots__ = ("_headers", "_status")

    async def run_observed(
        self, length: int | None, scheme: bytes, traceparent: bytes | None
    ) -> None:
        with ObservedCall(self.agent, OWN_ROUTE, "http", self.request_id, traceparent) as seen:
            await self.run(length, scheme, trace=seen.trace)
            seen.status = self._status

    async def run(
        self,
        length: int | None,
        scheme: bytes,
        worker: Worker | None = None,
        trace: str | None = None,
    ) -> None:
        if any(name == b"service-worker" for name, _ in self.scope["headers"]):
            # Even within its own scope, it could make up a page with the dashboard's opener policy.
            message = "An agent's pages share the dashboard's origin, so get no service worker."
            raise AgentError("forbidden", message, 403)
        self._headers = self._forwarded_headers(scheme)
        if trace:
            self._headers = [header for header in self._headers if header[0] != b"traceparent"]
            self._headers += [(b"traceparent", trace.encode()), (TRACE.encode(), trace.encode())]
        if self.scope["type"] == "http":
            self.body = IncomingBody(self.receive, length)
            await self.body.read_start()
        if worker is not None:
            await self._use(worker)
            return
        catalogue, query = self.agent.catalogue, self.scope["query_string"].decode("latin-1")
        # Reversed, so that of a repeated field the first counts.
        slot = catalogue.slot_for_fields(dict(parse_qsl(query)[::-1]) if catalogue.affinity else {})
        await self.agent.router.call(slot, self._use)

    def _forwarded_headers(self, scheme: bytes) -> Headers:
        given = self.scope["headers"]
        clients = [value for name, value in given if name == b"x-forwarded-for"]
        clients.append((self.scope["client"] or ("unknown",))[0].encode())
        return [
            *(header for header in end_to_end(given) if not header[0].startswith(_OURS)),
            (b"x-forwarded-for", b", ".join(clients)),
            (b"x-forwarded-proto", scheme),
            (b"x-forwarded-prefix", f"/agents/{self.agent.name}".encode()),
        ]

    async def _use(self, worker: Worker) -> None:
        scope, target = self.scope, request_target(self.path, self.scope)
        headers = [
            *self._headers,
            (TICKET.encode(), self.agent.tickets.for_client(self.principal).encode()),
            (REQUEST_ID.encode(), self.request_id.encode()),
        ]
        if scope["type"] == "websocket":
            on_cut = partial(_raise_if_ended, worker)
            await relay_websocket(
                scope, self.receive, self.send, worker.client.http_socket, target, headers, on_cut
            )
            return
        request = self.body.request(scope["method"].encode(), target, header_lines(headers))
        reply = await worker.client.send(request)
        try:
            returned = [
                (name, self._under_prefix(value) if name == b"location" else value)
                for name, value in public_headers(reply)
            ]
            self._status = await pass_or_cut(reply, returned, self.send)
        finally:
            reply.release()

    def _under_prefix(self, location: bytes) -> bytes:
        """A redirect to one of the app's own paths must not leave /agents/NAME."""
        sent = dict(self._headers)
        prefix, site, path = sent[b"x-forwarded-prefix"], b"", location
        for scheme in (b"http://", b"https://"):
            if location.startswith(scheme + sent.get(b"host", b"") + b"/"):
                path = location[len(scheme + sent.get(b"host", b"")) :]
                site = sent[b"x-forwarded-proto"] + b"://" + sent.get(b"host", b"")
        if not path.startswith(b"/") or path.startswith(b"//"):
            return location
        inside = (path.partition(b"?")[0] + b"/").startswith(prefix + b"/")
        return site + (path if inside else prefix + path)


async def _raise_if_ended(worker: Worker) -> None:
    """A WebSocket is also cut when its handler raises, which is no death of the worker."""
    if worker.told_to_exit or await worker.process.wait_exit(_EXIT_SHOWS_WITHIN):
        raise Broken
