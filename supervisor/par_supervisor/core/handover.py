"""What the parts of a supervisor pass to its successor in a reload.

The old supervisor waits until no part is `busy`, then pauses them until none is `unsettled`. It
saves their state and blocks, so nothing changes while the new one loads that. If the new one fails,
the old goes on from the same instant. Otherwise each part is released.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

# The next release must load this one's state. A new part, or a new key that the loader can do
# without, needs no new number.
FORMAT = 1


@dataclass(frozen=True)
class Descriptor:
    """In saved state, a file descriptor. The successor finds the number of its own copy there."""

    number: int


@dataclass(frozen=True)
class Part:
    # Names work that may take long and can't be passed on, such as "a deploy".
    busy: Callable[[], str | None] = lambda: None
    # Given True, it takes on no new work. Given False, it does again.
    pause: Callable[[bool], object] = lambda paused: None
    # Stores what it has buffered.
    flush: Callable[[], Awaitable[object]] | None = None
    # As `busy`, for what ends within moments of a pause.
    unsettled: Callable[[], str | None] = lambda: None
    # Its state as JSON, which may hold Descriptors. Saving changes nothing.
    save: Callable[[], Any] = lambda: None
    # Takes that state, unless it was None. The reload may yet fail, so this must change nothing
    # outside the process. Tasks that it starts run only once the reload has succeeded.
    load: Callable[[Any], object] = lambda saved: None
    # Lets go of what is now the successor's. Every task of a `Tasks` is cancelled anyway.
    release: Callable[[], object] = lambda: None
    # After that, these are called several times a second. One updates the readers that it still
    # has. The other gives what it has counted since, as JSON, for the serving one's `take_report`.
    refresh: Callable[[], object] = lambda: None
    report: Callable[[], Any] = lambda: None
    take_report: Callable[[Any], object] = lambda report: None


class Handover:
    """Parts are loaded in the order in which they were added."""

    def __init__(self) -> None:
        self.parts: dict[str, Part] = {}

    def add(self, name: str, part: Part) -> None:
        assert name not in self.parts
        self.parts[name] = part

    def save(self) -> dict[str, Any]:
        return {name: part.save() for name, part in self.parts.items()}

    def load(self, saved: dict[str, Any]) -> None:
        for name, part in self.parts.items():
            if saved.get(name) is not None:
                part.load(saved[name])
