"""The API that agent authors import."""

from importlib import import_module

# Not imported from `typing`, which is slow to load: `par-worker` can't handle Ctrl+C until after.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from par_wire.errors import AgentError, CallError
    from par_wire.tickets import Caller
    from par_worker.context import AgentInfo, Context, current_context

__all__ = ["AgentError", "AgentInfo", "CallError", "Caller", "Context", "current_context"]


def __getattr__(name: str) -> "Any":
    # Lazy, so that a process can confine itself before it loads anything else.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "errors" if name.endswith("Error") else "context"
    return getattr(import_module(f"{__name__}.{module}"), name)
