"""`ctx.call`: gRPC straight to another agent's worker.

The supervisor is asked only for a route (sockets and a ticket), which is kept until it says that
the route changed. It stops an old worker only once every caller has let go of it.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import grpc

from par_wire.affinity import Affinity
from par_wire.canary import goes_to_canary
from par_wire.errors import AgentError, unavailable, worker_died
from par_wire.headers import DEPTH, IDEMPOTENCY_KEY, REQUEST_ID, TICKET, TRACE
from par_wire.http.upstream_connection import NotSent
from par_wire.link import Link
from par_wire.messages import Route, RouteChanged
from par_wire.protos.agent_pb2 import InvokeRequest
from par_wire.rpc.status import error_from
from par_wire.tickets import LIFETIME
from par_worker._calls.channel import Peer
from par_worker._runtime import grpc_needs
from par_worker.context import OutgoingCall

if TYPE_CHECKING:
    from par_wire.protos.agent_pb2_grpc import AgentAsyncStub

_MOST_ROUTES = 1024
# A dead worker is reported within moments, so a socket that refuses for longer never will answer.
_CONNECT_ATTEMPTS = 100
_CONNECT_PAUSE = 0.02
_UNREACHABLE = "has a worker that accepts no connection"


@dataclass
class _Route:
    ticket: str
    renew_at: float
    sockets: list[str | None]  # By replica; None while one is being started.
    affinity: Affinity | None
    turn: int
    canary: list[str | None]
    percent: int


class LocalPeers:
    """The other agents of this supervisor. A standalone worker has no link, and so has none."""

    def __init__(self, link: Link | None) -> None:
        self._link = link
        self._routes: dict[tuple[str, str], _Route] = {}
        self._peers: dict[str, Peer] = {}
        self._lookups: dict[Route, list[asyncio.Future[Any]]] = {}
        self._turn = 0

    async def call(self, call: OutgoingCall) -> str:
        async with self._connected(call) as (stub, arguments):
            response = await stub.Invoke(**arguments)
            return response.output_json

    async def stream(self, call: OutgoingCall) -> AsyncGenerator[str, None]:
        async with self._connected(call) as (stub, arguments):
            responses = stub.Stream(**arguments)
            try:
                async for response in responses:
                    yield response.output_json
            finally:
                responses.cancel()

    @asynccontextmanager
    async def _connected(
        self, call: OutgoingCall
    ) -> AsyncIterator[tuple["AgentAsyncStub", dict[str, Any]]]:
        """A stub that is connected to one of the callee's workers, and the call's arguments."""
        deadline = None if call.timeout is None else time.monotonic() + call.timeout
        for attempt in range(_CONNECT_ATTEMPTS):
            peer, arguments = await self._prepare(call, deadline)
            try:
                with peer:
                    stub = await peer.connect(_time_left(deadline))
                    yield stub, arguments | {"timeout": _time_left(deadline)}
                return
            except NotSent:  # Only from `connect`. The supervisor is asked for another worker.
                self._routes.pop((call.agent, call.ctx.caller.principal), None)
                await asyncio.sleep(_CONNECT_PAUSE if attempt else 0)
            except grpc.aio.AioRpcError as failure:
                cause = error_from(failure, call.agent) or peer.ending or worker_died(call.agent)
                raise cause from None
        raise unavailable(call.agent, _UNREACHABLE)

    async def route_changed(self, change: RouteChanged) -> None:
        agent, retired = change.agent, change.retired
        self._routes = {key: route for key, route in self._routes.items() if key[0] != agent}
        await asyncio.sleep(0)  # Calls that were just handed the old route take their peers first.
        if retired is not None and (peer := self._peers.get(retired)):
            if change.cause is not None:
                peer.ending = AgentError(*change.cause)
            await peer.close()
            self._peers.pop(retired, None)

    async def _prepare(
        self, call: OutgoingCall, deadline: float | None
    ) -> tuple[Peer, dict[str, Any]]:
        ctx, agent, export, body = call.ctx, call.agent, call.export, call.body
        principal, slot = ctx.caller.principal, None
        canary: bool | None = None  # Drawn once, so that a side that is starting keeps its share.
        route = self._routes.get((agent, principal))
        while True:
            if route is not None and route.renew_at > time.time():
                slot = route.affinity.slot_for_call(export, body) if route.affinity else None
                if route.percent and canary is None:
                    canary = goes_to_canary(route.percent, slot)
                sockets = route.canary if canary and route.percent else route.sockets
                slot = None if slot is None else slot % len(sockets)
                if peer := self._choose(route, sockets, slot):
                    break
            try:
                async with asyncio.timeout(_time_left(deadline)):
                    route = await self._share_lookup(Route(agent, principal, slot, bool(canary)))
            except TimeoutError:
                message = (
                    f"{agent} did not start by the call's deadline. "
                    f"For the cause, run: par-supervisor status {agent}"
                )
                raise AgentError("timeout", message, 504) from None
        metadata = grpc.aio.Metadata((TICKET, route.ticket), (REQUEST_ID, ctx.request_id))
        if ctx.depth:  # Left out at the usual depth, 1, as each entry costs gRPC time.
            metadata.add(DEPTH, str(ctx.depth + 1))
        if ctx.traceparent:
            metadata.add(TRACE, ctx.traceparent)
        if call.idempotency_key:
            metadata.add(IDEMPOTENCY_KEY, call.idempotency_key)
        return peer, {
            "request": InvokeRequest(agent=agent, export=export, input_json=body),  # type: ignore[arg-type]
            "metadata": metadata,
        }

    def _choose(self, route: _Route, sockets: list[str | None], slot: int | None) -> Peer | None:
        if len(sockets) == 1:
            paths = sockets
        elif slot is None:  # Rotated, so that ties don't all go to the first.
            route.turn = (route.turn + 1) % len(sockets)
            paths = sockets[route.turn :] + sockets[: route.turn]
        else:
            paths = [sockets[slot]]
        chosen = None
        for path in paths:
            if path is not None:
                peer = self._peers.get(path) or self._peers.setdefault(path, Peer(path))
                if chosen is None or peer.in_flight < chosen.in_flight:
                    chosen = peer
        return chosen

    async def _share_lookup(self, key: Route) -> _Route | None:
        """Look up a route. Concurrent callers share one request, as the link limits their number.

        Returns None if the caller that made the request was cancelled, so that another asks again.
        """
        outcome: _Route | AgentError | None = None
        if key in self._lookups:
            self._lookups[key].append(shared := asyncio.get_running_loop().create_future())
            outcome = await shared
        else:
            self._lookups[key] = []
            try:
                outcome = await self._look_up(key)
            except AgentError as refusal:
                outcome = refusal
            finally:
                for waiting in self._lookups.pop(key):
                    if not waiting.done():
                        waiting.set_result(outcome)
        if isinstance(outcome, AgentError):
            raise AgentError(outcome.code, outcome.message, outcome.status, outcome.details)
        return outcome

    async def _look_up(self, asked: Route) -> _Route:
        """Ask the supervisor for the route. It answers once the agent has started or woken."""
        agent, principal = asked.agent, asked.principal
        if self._link is None:
            text = f"A standalone agent can't call {agent}. Deploy both to `par-supervisor serve`."
            raise AgentError("no_supervisor", text, 503)
        found = await self._link.ask(asked)
        if problem := grpc_needs.shortage():
            raise AgentError("unavailable", f"Can't call {agent}. {problem}", 503)
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        self._turn += 1
        renew_at = time.time() + LIFETIME / 2
        route = _Route(
            found.ticket,
            renew_at,
            found.sockets,
            found.affinity,
            self._turn,
            found.canary,
            found.percent,
        )
        self._routes[agent, principal] = route
        return route


def _time_left(deadline: float | None) -> float | None:
    return None if deadline is None else deadline - time.monotonic()
