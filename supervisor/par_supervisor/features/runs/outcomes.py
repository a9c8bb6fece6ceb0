"""How an attempt at a run ended. PAR tells these apart by type, never by an error's code.

A handler chooses its errors' codes, so by code it could pass its own failure off as a stop.
"""

from dataclasses import dataclass

from par_wire.errors import AgentError


@dataclass(frozen=True)
class Succeeded:
    output: bytes


@dataclass(frozen=True)
class Failed:
    """The handler raised or timed out, or its input or result was refused."""

    error: AgentError


@dataclass(frozen=True)
class Stopped:
    """An operator's action ended it, through no fault of the run's."""

    error: AgentError


@dataclass(frozen=True)
class Crashed:
    """Its worker or its supervisor died or hung, and the run may be the cause."""

    error: AgentError


@dataclass(frozen=True)
class Cancelled:
    """By request, with no error, or because a right that it needs was withdrawn."""

    error: AgentError | None = None


Outcome = Succeeded | Failed | Stopped | Crashed | Cancelled


def interruption(cause: str) -> AgentError:
    message = f"{cause} Its work may be partly done. To go on: par-supervisor runs resume RUN_ID"
    return AgentError("interrupted", message, 503)
