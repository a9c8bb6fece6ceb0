"""Lets the generated stubs register their methods, which saves time, where grpcio is 1.64 or later.

`scripts/protos` points the stubs here, so that they load with whatever grpcio a project pins.
"""

from typing import Any

import grpc

_SUPPORTED = hasattr(grpc.aio.Server, "add_registered_method_handlers")
CALL_OPTIONS = {"_registered_method": True} if _SUPPORTED else {}


def register(server: Any, service: str, handlers: dict[str, Any]) -> None:
    if _SUPPORTED:
        server.add_registered_method_handlers(service, handlers)
