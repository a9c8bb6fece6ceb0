"""What PAR does for an agent's own app when it is Starlette's or FastAPI's, of any version.

Neither is imported unless the agent has done so: its project may lack them, or pin their libraries
to versions that PAR's own copies can't load with.
"""

import inspect
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from par_wire.errors import AgentError, CallError
from par_wire.http.asgi import Scope
from par_wire.http.messages import error_headers
from par_worker._exports.agent import Agent
from par_worker._server.openapi import with_exports
from par_worker.context import current_context

_MOST_WRAPPERS = 32


def extend_app(agent: Agent) -> None:
    """Make the app answer PAR's errors as exports do, and list the exports in its OpenAPI."""
    app: Any = agent.app
    if _is_a(app, "starlette.applications", "Starlette"):
        for kind in (AgentError, CallError):
            app.exception_handlers.setdefault(kind, _error_reply)
    if _is_a(app, "fastapi", "FastAPI"):
        own_document = app.openapi
        app.openapi = lambda: with_exports(own_document(), agent.describe())


class PublicPrefix:
    """Tells an app the prefix that clients reach it under, so that the URLs it builds are right."""

    def __init__(self, app: object, supervised: bool) -> None:
        found = list(layers(app))
        if any(_is_a(layer, "starlette.applications", "Starlette") for layer in found):
            self._in_path = starlette_strips_root_path()
        else:  # An app that is one function compares `path` as it is.
            self._in_path = not inspect.isfunction(app)
        # FastAPI(root_path=…) would replace the prefix, and then match no route.
        self._own_root = ""
        for layer in found:
            if supervised and _is_a(layer, "fastapi", "FastAPI"):
                self._own_root, layer.root_path = layer.root_path.rstrip("/"), ""

    def apply(self, scope: Scope, prefix: bytes) -> None:
        scope["root_path"] = prefix.decode()
        if self._in_path:
            # As under uvicorn, the app answers both with and without its own root path.
            below_own_root = self._own_root and scope["path"].startswith(self._own_root + "/")
            scope["path"] = scope["root_path"] + scope["path"]
            scope["raw_path"] = prefix + scope["raw_path"]
            if below_own_root:
                scope["root_path"] += self._own_root


@cache
def starlette_strips_root_path() -> bool:
    """Since 0.33, Starlette expects `path` to begin with `root_path`. Before, it must not."""
    from starlette import __version__

    return tuple(map(int, __version__.split(".")[:2])) >= (0, 33)


def layers(app: Any) -> Iterator[Any]:
    """The app, and those that it wraps. By convention, middleware keeps the next one in `app`."""
    for _ in range(_MOST_WRAPPERS):
        yield app
        if (app := getattr(app, "app", None)) is None:
            return


def _is_a(app: object, module: str, name: str) -> bool:
    return isinstance(app, getattr(sys.modules.get(module), name, ()))


async def _error_reply(_request: object, failure: Exception) -> object:
    from starlette.responses import Response

    error = failure.uncaught() if isinstance(failure, CallError) else failure
    assert isinstance(error, AgentError)
    ctx = current_context()
    body = ctx.runtime.redactor.error(error).to_json(ctx.request_id)
    headers = {name.decode(): value.decode() for name, value in error_headers(error.status)}
    return Response(body, error.status, headers, "application/json")
