"""What the routes are given: the supervisor's parts, and the caller."""

import asyncio
import sqlite3
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.status import StatusReporter
from par_supervisor.data_folder import DataFolder
from par_supervisor.gateway.access import Access
from par_supervisor.settings import Settings
from par_supervisor.store.tokens import Identity, TokenStore
from par_worker.errors import AgentError

# Only puts the scheme in the OpenAPI document; Access reads the header itself.
_BEARER = Depends(HTTPBearer(auto_error=False))


@dataclass(frozen=True)
class Parts:
    settings: Settings
    data: DataFolder
    db: sqlite3.Connection
    fleet: Fleet
    tokens: TokenStore
    access: Access
    status: StatusReporter
    ready: asyncio.Event


# Async throughout: FastAPI would run plain functions in threads, and the parts belong to the loop.
async def _parts(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


Par = Annotated[Parts, Depends(_parts)]


def _authorization(request: Request) -> bytes | None:
    header = request.headers.get("authorization")
    return None if header is None else header.encode("latin-1")


async def _caller(request: Request, par: Par, _: object = _BEARER) -> Identity | None:
    return par.access.identify(_authorization(request))


async def _token_holder(request: Request, par: Par, _: object = _BEARER) -> Identity:
    return par.access.require_token(_authorization(request))


TokenHolder = Annotated[Identity, Depends(_token_holder)]


async def require_admin(holder: TokenHolder) -> None:
    if not holder.admin:
        message = (
            "This needs an admin token: the one in the data folder, or one from: "
            "par-supervisor token create LABEL --admin"
        )
        raise AgentError("forbidden", message, 403)


AnyCaller = Annotated[Identity | None, Depends(_caller)]
