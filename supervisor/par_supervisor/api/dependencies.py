"""What the routes are given: the supervisor's services, and the caller."""

import asyncio
import sqlite3
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.status import StatusReporter
from par_supervisor.auth.access import Access
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.settings import Settings
from par_supervisor.store.tokens import TokenStore
from par_supervisor.store.writer import Writer
from par_supervisor.system.reaper import Reaper

# Only puts the scheme in the OpenAPI document; Access reads the header itself.
_BEARER = Depends(HTTPBearer(auto_error=False))


@dataclass(frozen=True)
class Services:
    settings: Settings
    data: DataFolder
    db: sqlite3.Connection  # For reading.
    writer: Writer
    fleet: Fleet
    tokens: TokenStore
    access: Access
    status: StatusReporter
    ready: asyncio.Event
    reaper: Reaper


# Async throughout: FastAPI would run plain functions in threads, and services belong to the loop.
async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Par = Annotated[Services, Depends(_services)]


async def _caller(request: Request, par: Par, _: object = _BEARER) -> str:
    return par.access.identify(dict(request.scope["headers"]).get(b"authorization"))


async def _token_holder(request: Request, par: Par, _: object = _BEARER) -> str:
    return par.access.require_token(dict(request.scope["headers"]).get(b"authorization"))


# Each of these gives a principal.
AnyCaller = Annotated[str, Depends(_caller)]
TokenHolder = Annotated[str, Depends(_token_holder)]


async def require_admin(holder: TokenHolder, par: Par) -> None:
    par.access.policy.check_admin(holder)
