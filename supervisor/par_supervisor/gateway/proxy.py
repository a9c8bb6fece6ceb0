"""Carries one HTTP request or WebSocket to a worker, and its reply back."""

from collections.abc import Sequence
from urllib.parse import parse_qs

from starlette.types import Receive, Scope, Send

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.gateway.calls import TIMEOUT_MARGIN, export_lines
from par_supervisor.observability.calls import OWN_ROUTE, ObservedCall
from par_supervisor.processes.worker import WorkerProcess
from par_worker.errors import AgentError, timed_out, worker_died
from par_worker.http.cycle import cycle_of
from par_worker.http.events import DONE_EVENT, EVENT_STREAM, error_event
from par_worker.http.messages import JSON, Headers
from par_worker.http.relay import (
    IncomingBody,
    end_to_end,
    header_lines,
    pass_reply,
    reply_headers,
    request_target,
)
from par_worker.http.upstream import Broken, Reply
from par_worker.http.websocket import relay_websocket

_OURS = (b"par-", b"x-forwarded-for", b"x-forwarded-pr", b"x-request-id")
# Agents' pages share the dashboard's origin. With its opener policy, one could script its window.
_NOT_FOR_AGENTS = frozenset({b"cross-origin-opener-policy", b"service-worker-allowed"})


class Exchange:
    __slots__ = ("agent", "body", "path", "principal", "receive", "request_id", "scope", "send")
    body: IncomingBody

    def __init__(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        agent: ManagedAgent,
        path: bytes,
        principal: str,
        request_id: str,
    ) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.agent = agent
        self.path = path
        self.principal = principal
        self.request_id = request_id


class ExportExchange(Exchange):
    """A call to a function. Its handler sees no headers, so none are copied."""

    __slots__ = ("_seen",)

    async def run(
        self, export: str, length: int | None, limit: int, traceparent: bytes | None
    ) -> None:
        with ObservedCall(self.agent, export, "http", self.request_id, traceparent) as self._seen:
            self.body = IncomingBody(self.receive, length, limit)
            await self.body.read_start()
            slot = None
            if affinity := self.agent.catalogue.affinity:
                await self.agent.router.receive(self.body.read_rest)
                slot = affinity.slot_for_call(export, self.body.start)
            await self.agent.router.call(slot, self.agent.revision.manifest.timeout, self._use)

    async def _use(self, worker: WorkerProcess) -> None:
        lines = export_lines(self.agent, self.principal, self.request_id) + self._seen.header_line
        timeout = worker.revision.manifest.timeout
        request = self.body.request(b"POST", self.path, lines)
        reply = await worker.upstream.send(request, timeout + TIMEOUT_MARGIN)
        try:
            if _is_whole_result(reply):
                named = b"x-request-id: %s\r\n" % self.request_id.encode()
                await cycle_of(self.receive).reply_json(reply.take(), named)
                return
            headers = _public_headers(reply)
            headers.append((b"x-request-id", self.request_id.encode()))
            if EVENT_STREAM in headers:
                await self._pass_events(reply, headers, timeout)
            else:
                self._seen.status = await _pass_or_cut(reply, headers, self.send)
        finally:
            reply.release()

    async def _pass_events(self, reply: Reply, headers: Headers, timeout: float) -> None:
        """If the worker fails between two events, the stream still ends with an error event."""
        await self.send({"type": "http.response.start", "status": reply.status, "headers": headers})
        ending = b"\n\n"
        try:
            while (chunk := await reply.read()) or not reply.complete:
                ending = (ending + chunk[-len(DONE_EVENT) :])[-len(DONE_EVENT) :]
                await self.send({"type": "http.response.body", "body": chunk, "more_body": True})
            self._seen.status = 200 if ending == DONE_EVENT else 500
        except (Broken, TimeoutError) as failure:
            error = (
                worker_died(self.agent.name) if isinstance(failure, Broken) else timed_out(timeout)
            )
            self._seen.status = error.status
            if not ending.endswith(b"\n\n"):
                return
            chunk = error_event(error, self.request_id)
        await self.send({"type": "http.response.body", "body": chunk})


class RouteExchange(Exchange):
    """A request for the agent's own app, or one of the worker's pages."""

    __slots__ = ("_headers", "_status")

    async def run_observed(
        self, length: int | None, scheme: bytes, traceparent: bytes | None
    ) -> None:
        with ObservedCall(self.agent, OWN_ROUTE, "http", self.request_id, traceparent) as seen:
            await self.run(length, scheme, trace=seen.span.headers if seen.span else ())
            seen.status = self._status

    async def run(
        self,
        length: int | None,
        scheme: bytes,
        worker: WorkerProcess | None = None,
        trace: Sequence[tuple[bytes, bytes]] = (),
    ) -> None:
        if any(name == b"service-worker" for name, _ in self.scope["headers"]):
            # Even within its own scope, it could make up a page with the dashboard's opener policy.
            message = "An agent's pages share the dashboard's origin, so get no service worker."
            raise AgentError("forbidden", message, 403)
        self._headers = self._forwarded_headers(scheme)
        if trace:
            self._headers = [*(h for h in self._headers if h[0] != b"traceparent"), *trace]
        if self.scope["type"] == "http":
            self.body = IncomingBody(self.receive, length)
            await self.body.read_start()
        if worker is not None:
            await self._use(worker)
            return
        slot = None
        if affinity := self.agent.catalogue.affinity:
            values = parse_qs(self.scope["query_string"].decode("latin-1")).get(affinity.field)
            slot = affinity.slot_for_value(values[0]) if values else None
        await self.agent.router.call(slot, self.agent.revision.manifest.timeout, self._use)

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

    async def _use(self, worker: WorkerProcess) -> None:
        scope, target = self.scope, request_target(self.path, self.scope)
        headers = [
            *self._headers,
            (b"par-ticket", self.agent.router.ticket(self.principal).encode()),
            (b"x-request-id", self.request_id.encode()),
        ]
        if scope["type"] == "websocket":
            await relay_websocket(
                scope, self.receive, self.send, worker.http_socket, target, headers
            )
            return
        request = self.body.request(scope["method"].encode(), target, header_lines(headers))
        reply = await worker.upstream.send(
            request, worker.revision.manifest.timeout + TIMEOUT_MARGIN
        )
        try:
            returned = [
                (name, self._under_prefix(value) if name == b"location" else value)
                for name, value in _public_headers(reply)
            ]
            self._status = await _pass_or_cut(reply, returned, self.send)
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


def _is_whole_result(reply: Reply) -> bool:
    """The usual reply, which has nothing to pass on but its body."""
    headers = reply.headers
    return reply.complete and reply.status == 200 and len(headers) == 2 and headers[0] == JSON


def _public_headers(reply: Reply) -> Headers:
    return [header for header in reply_headers(reply) if header[0] not in _NOT_FOR_AGENTS]


async def _pass_or_cut(reply: Reply, headers: Headers, send: Send) -> int:
    """Returns the status to count.

    Once a reply has begun, leaving it unfinished is the only way to tell the client of a failure.
    """
    try:
        await pass_reply(reply, headers, send)
    except (Broken, TimeoutError):
        return 502
    except AgentError as error:
        return error.status
    return reply.status
