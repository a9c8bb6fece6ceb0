"""Carries an HTTP call to an export, and its result or its stream back."""

from functools import partial

from par_supervisor.bodies.memory import BODY_MEMORY
from par_supervisor.bodies.transfer import read_request
from par_supervisor.gateway.observed import ObservedCall
from par_supervisor.gateway.proxy import BETWEEN_EVENTS, ProxiedRequest, pass_or_cut, public_headers
from par_supervisor.workers.client import Body, WholeBody
from par_supervisor.workers.worker import Worker
from par_wire.headers import call_lines
from par_wire.http.events import DONE_EVENT, EVENT_STREAM
from par_wire.http.exchange import exchange_of
from par_wire.http.messages import JSON, Headers
from par_wire.http.relay import IncomingBody
from par_wire.http.upstream_connection import UpstreamConnection


class ProxiedExport(ProxiedRequest):
    """A call to a function. Its handler sees no headers, so none are copied."""

    __slots__ = ("_body", "_seen")
    _body: Body

    async def run(
        self, export: str, length: int | None, limit: int, traceparent: bytes | None
    ) -> None:
        with ObservedCall(self.agent, export, "http", self.request_id, traceparent) as self._seen:
            if self.agent.catalogue.affinity:
                await self._run_with_affinity(export, limit)
                return
            self._body = body = IncomingBody(self.receive, length, limit)
            await body.read_start()
            await self.agent.router.call(None, self._use)

    async def _run_with_affinity(self, export: str, limit: int) -> None:
        """The input chooses the worker, so it is held whole until it has been sent."""
        with BODY_MEMORY.lease(self.principal, self.agent.name) as lease:
            async with self.agent.router.receiving():
                data = await read_request(self.scope, self.receive, limit, lease)
                slot = await self.agent.catalogue.slot_for_input(export, data)
            self._body = WholeBody(data, on_sent=partial(lease.shrink, 0))
            del data
            await self.agent.router.call(slot, self._use)

    async def _use(self, worker: Worker) -> None:
        ticket, seen = self.agent.tickets.for_client(self.principal), self._seen
        lines = call_lines(ticket, self.request_id, seen.trace)
        reply = await worker.client.call_export(seen.export, lines, self._body)
        try:
            if _is_whole_result(reply):
                named = b"x-request-id: %s\r\n" % self.request_id.encode()
                await exchange_of(self.receive).reply_json(reply.take(), named)
                return
            headers = public_headers(reply)
            headers.append((b"x-request-id", self.request_id.encode()))
            if EVENT_STREAM in headers:
                await self._pass_events(reply, headers)
            else:
                self._seen.status = await pass_or_cut(reply, headers, self.send)
        finally:
            reply.release()

    async def _pass_events(self, reply: UpstreamConnection, headers: Headers) -> None:
        """If the call fails between two events, the gateway ends the stream with an error event."""
        await self.send({"type": "http.response.start", "status": reply.status, "headers": headers})
        ending, state = b"\n\n", self.scope["state"]
        state[BETWEEN_EVENTS] = True
        while (chunk := await reply.read()) or not reply.complete:
            await self.send({"type": "http.response.body", "body": chunk, "more_body": True})
            ending = (ending + chunk[-len(DONE_EVENT) :])[-len(DONE_EVENT) :]
            state[BETWEEN_EVENTS] = ending.endswith(b"\n\n")
        self._seen.status = 200 if ending == DONE_EVENT else 500
        await self.send({"type": "http.response.body", "body": b""})


def _is_whole_result(reply: UpstreamConnection) -> bool:
    """The usual reply, which has nothing to pass on but its body."""
    headers = reply.headers
    return reply.complete and reply.status == 200 and len(headers) == 2 and headers[0] == JSON
