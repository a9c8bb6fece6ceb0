"""How a feature, such as runs or MCP, plugs into the supervisor before it begins to serve."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

import grpc
from fastapi import FastAPI

from par_supervisor.api.dependencies import Services
from par_supervisor.gateway.http import Gateway


@dataclass(frozen=True)
class Host:
    parts: Services
    api: FastAPI
    gateway: Gateway
    rpc: grpc.aio.Server
    # Unwound when a shutdown begins, while the workers still serve.
    before_drain: AsyncExitStack
    # Unwound once the workers have stopped, while the database is still open.
    after_drain: AsyncExitStack


Attach = Callable[[Host], Awaitable[None]]
