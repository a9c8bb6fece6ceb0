"""PAR's state for one A2A request, which the SDK carries in its context; and its errors."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from a2a.server.context import ServerCallContext
from a2a.types import Part
from a2a.utils.errors import (
    A2AError,
    InternalError,
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
)

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.bodies.memory import Lease
from par_supervisor.bodies.stand_ins import StandIns
from par_supervisor.core.errors import storage_failure
from par_supervisor.features.protocols.a2a.replies import part_over_grpc, part_over_http
from par_supervisor.features.protocols.a2a.requests import Received
from par_wire.errors import AgentError

REQUEST_KEY = "par.request"
_BY_CODE: dict[str, type[A2AError]] = {
    "unknown_run": TaskNotFoundError,
    "run_ended": TaskNotCancelableError,
}
log = logging.getLogger("par")
# The SDK logs each malformed request with a traceback. `handling` logs the failures that are ours.
logging.getLogger("a2a").setLevel(logging.CRITICAL)


@dataclass
class A2ARequest:
    """One request, from a caller who may call the agent."""

    agent: ManagedAgent
    principal: str
    traceparent: str | None
    lease: Lease
    over_grpc: bool = False
    # What the stand-ins in the request, and those in the reply, stand for.
    received: Received = field(default_factory=dict)
    stand_ins: StandIns = field(default_factory=StandIns)
    # A2A has no error for overload, so the transport answers with this one in its own way.
    refusal: AgentError | None = None

    async def part(self, data: bytes, as_text: bool = False) -> Part:
        make = part_over_grpc if self.over_grpc else part_over_http
        return await make(data, as_text, self.stand_ins)

    def drop_bodies(self) -> None:
        """Free them now, since the SDK's reference cycles keep this object after its request."""
        self.received.clear()
        self.stand_ins.clear()
        self.lease.shrink(0)


@contextmanager
def handling(context: ServerCallContext, tenant: str) -> Iterator[A2ARequest]:
    """Gives the request that the context carries, and turns PAR's errors into A2A's."""
    request: A2ARequest = context.state[REQUEST_KEY]
    if tenant not in ("", request.agent.name):
        raise InvalidParamsError(f"This is the agent {request.agent.name}. Leave `tenant` out.")
    try:
        yield request
    except A2AError:
        raise
    except AgentError as error:
        if error.status == 429 or error.status >= 500:
            request.refusal = error
            raise
        kind = _BY_CODE.get(error.code, InvalidParamsError)
        raise kind(None if kind is TaskNotFoundError else error.message) from None
    except (OSError, sqlite3.DatabaseError) as failure:
        request.refusal = storage_failure(failure)
        raise request.refusal from None
    except Exception:
        log.exception("An A2A request for %s failed", request.agent.name)
        raise InternalError("PAR failed at this request. The supervisor's log says why.") from None
