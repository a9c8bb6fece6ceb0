"""The errors that an agent raises and catches."""

from par_wire.errors import AgentError, CallError

__all__ = ["AgentError", "CallError"]
