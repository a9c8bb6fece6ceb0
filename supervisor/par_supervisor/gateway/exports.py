"""Carries an HTTP call to an export, and its result or its stream back."""

from par_supervisor.bodies.affinity import slot_for_call
from par_supervisor.bodies.memory import BODY_MEMORY
from par_supervisor.bodies.transfer import read_request
from par_supervisor.gateway.calls import TIMEOUT_MARGIN, export_lines
from par_supervisor.gateway.observed import ObservedCall
from par_supervisor.gateway.proxy import BETWEEN_EVENTS, Exchange, pass_or_cut, public_headers
from par_supervisor.workers.worker import WorkerProcess
from par_wire.affinity import Affinity
from par_wire.http.cycle import cycle_of
from par_wire.http.events import DONE_EVENT, EVENT_STREAM
from par_wire.http.messages import JSON, Headers
from par_wire.http.relay import IncomingBody
from par_wire.http.reply import Reply, Request


class ExportExchange(Exchange):
    """A call to a function. Its handler sees no headers, so none are copied."""

    __slots__ = ("_lease", "_seen", "_whole")

    async def run(
        self, export: str, length: int | None, limit: int, traceparent: bytes | None
    ) -> None:
        with ObservedCall(self.agent, export, "http", self.request_id, traceparent) as self._seen:
            self._whole: bytes | None = None
            if affinity := self.agent.catalogue.affinity:
                await self._run_with_affinity(affinity, export, limit)
                return
            self.body = IncomingBody(self.receive, length, limit)
            await self.body.read_start()
            await self.agent.router.call(None, self.agent.revision.manifest.timeout, self._use)

    async def _run_with_affinity(self, affinity: Affinity, export: str, limit: int) -> None:
        """The input chooses the worker, so it is held whole until the worker answers."""
        slot = None

        async def read() -> None:
            nonlocal slot
            self._whole = await read_request(self.scope, self.receive, limit, self._lease)
            slot = await slot_for_call(affinity, export, self._whole)

        with BODY_MEMORY.lease(self.principal, self.agent.name) as self._lease:
            await self.agent.router.receive(read)
            await self.agent.router.call(slot, self.agent.revision.manifest.timeout, self._use)

    def _request(self, lines: bytes) -> Request:
        if self._whole is None:
            return self.body.request(b"POST", self.path, lines)
        head = b"POST %s HTTP/1.1\r\n%scontent-length: %d\r\n\r\n"
        return Request.whole(head % (self.path, lines, len(self._whole)), self._whole)

    async def _use(self, worker: WorkerProcess) -> None:
        lines = export_lines(self.agent, self.principal, self.request_id) + self._seen.header_line
        timeout = worker.revision.manifest.timeout
        reply = await worker.upstream.send(self._request(lines), timeout + TIMEOUT_MARGIN)
        if self._whole:
            self._whole = b""
            self._lease.shrink(0)
        try:
            if _is_whole_result(reply):
                named = b"x-request-id: %s\r\n" % self.request_id.encode()
                await cycle_of(self.receive).reply_json(reply.take(), named)
                return
            headers = public_headers(reply)
            headers.append((b"x-request-id", self.request_id.encode()))
            if EVENT_STREAM in headers:
                await self._pass_events(reply, headers)
            else:
                self._seen.status = await pass_or_cut(reply, headers, self.send)
        finally:
            reply.release()

    async def _pass_events(self, reply: Reply, headers: Headers) -> None:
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


def _is_whole_result(reply: Reply) -> bool:
    """The usual reply, which has nothing to pass on but its body."""
    headers = reply.headers
    return reply.complete and reply.status == 200 and len(headers) == 2 and headers[0] == JSON
