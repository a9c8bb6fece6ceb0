"""What a feature, such as runs or MCP, plugs into. All attach before any agent starts.

A feature that needs another takes it as a further argument of its `attach`.
"""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import grpc
from fastapi import FastAPI

from par_supervisor.api.dependencies import Services
from par_supervisor.core.handover import Handover
from par_supervisor.gateway.http import Gateway


@dataclass(frozen=True)
class Host:
    services: Services
    api: FastAPI
    gateway: Gateway
    rpc: grpc.aio.Server
    # Each is awaited once the stored agents are back, before the ports open.
    on_start: list[Callable[[], Awaitable[object]]]
    # Unwound when a shutdown begins, while the workers still serve, and after a reload.
    before_drain: AsyncExitStack
    # Unwound once the workers have stopped, while the database is still open.
    after_drain: AsyncExitStack
    # For state in memory that must outlast a reload. After one, the store takes no more writes.
    handover: Handover = field(default_factory=Handover)
