"""What the routes are given: the supervisor's services, and the caller."""

import asyncio
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar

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

Endpoint = TypeVar("Endpoint", bound=Callable[..., object])
_FOR_MANAGERS: set[object] = set()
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


def for_managers(endpoint: Endpoint) -> Endpoint:
    """Has `require_admin` also admit the --manage token of the agent that the path names.

    If the path names none, every such token is admitted, and the route must ask the policy.
    """
    _FOR_MANAGERS.add(endpoint)
    return endpoint


async def require_admin(request: Request, holder: TokenHolder, par: Par) -> None:
    policy = par.access.policy
    if not (request.scope["endpoint"] in _FOR_MANAGERS and policy.managed(holder)):
        policy.check_admin(holder)
    elif "name" in request.path_params:
        policy.check_manage(holder, request.path_params["name"])
