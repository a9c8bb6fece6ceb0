"""Finds the routes of a Starlette or FastAPI app that the supervisor answers in its place."""

import contextlib
from typing import Any

from par_wire.spec import PROTOCOL_PATHS
from par_worker._server.frameworks import layers

# Only a route for every path has this one. Such a route is not meant for PAR's paths.
_ANY_PATH = "/par-no-such-route"


def shadowed_paths(app: object) -> list[str]:
    with contextlib.suppress(Exception):  # Another framework's `routes` may be anything.
        app = next(layer for layer in layers(app) if hasattr(layer, "routes"))
        return [path for path in PROTOCOL_PATHS if _has_route(app, path)]
    return []


def _has_route(router: Any, path: str) -> bool:
    for route in getattr(router, "routes", ()):
        matches = _matches(route, path) or _matches(route, f"{path}/")
        if matches and (not _matches(route, _ANY_PATH) or _has_route(route, path)):
            return True
    return False


def _matches(route: Any, path: str) -> bool:
    scope = {"type": "http", "method": "POST", "path": path, "root_path": "", "headers": []}
    return bool(route.matches(scope)[0].name != "NONE")
