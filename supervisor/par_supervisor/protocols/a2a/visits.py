"""Who asks which agent, carried through the SDK; and PAR's errors in A2A's terms."""

import asyncio
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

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
from par_supervisor.errors import storage_failure
from par_supervisor.protocols.a2a.stand_ins import StandIns
from par_worker.errors import AgentError
from par_worker.remote.parts import levels, to_part

VISIT = "par.visit"
_MOST_VALUES_ON_LOOP = 1000
_BY_CODE: dict[str, type[A2AError]] = {
    "unknown_run": TaskNotFoundError,
    "run_ended": TaskNotCancelableError,
}
log = logging.getLogger("par")
# The SDK logs each malformed request with a traceback. `visiting` logs the failures that are ours.
logging.getLogger("a2a").setLevel(logging.CRITICAL)


@dataclass
class Visit:
    """One request, from a caller who may call the agent."""

    agent: ManagedAgent
    principal: str
    traceparent: str | None
    # None over gRPC, where the parts themselves are sent.
    stand_ins: StandIns | None = None
    # A2A has no error for overload, so the transport answers with this one in its own way.
    refusal: AgentError | None = None

    def streams(self, export: str) -> bool:
        return bool(self.agent.catalogue.reported.get(export, {}).get("streaming"))

    async def part(self, value: Any) -> Part:
        if self.stand_ins:
            return self.stand_ins.part(value)
        if sum(map(len, levels(value, _MOST_VALUES_ON_LOOP))) > _MOST_VALUES_ON_LOOP:
            return await asyncio.to_thread(to_part, value)
        return to_part(value)


@contextmanager
def visiting(context: ServerCallContext, tenant: str) -> Iterator[Visit]:
    visit: Visit = context.state[VISIT]
    if tenant not in ("", visit.agent.name):
        raise InvalidParamsError(f"This is the agent {visit.agent.name}. Leave `tenant` out.")
    try:
        yield visit
    except A2AError:
        raise
    except AgentError as error:
        if error.status == 429 or error.status >= 500:
            visit.refusal = error
            raise
        kind = _BY_CODE.get(error.code, InvalidParamsError)
        raise kind(None if kind is TaskNotFoundError else error.message) from None
    except (OSError, sqlite3.DatabaseError) as failure:
        visit.refusal = storage_failure(failure)
        raise visit.refusal from None
    except Exception:
        log.exception("An A2A request for %s failed", visit.agent.name)
        raise InternalError("PAR failed at this request. The supervisor's log says why.") from None
