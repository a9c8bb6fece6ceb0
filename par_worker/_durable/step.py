"""One step as an attempt sees it, and which steps a resume after a failure takes again."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from par_worker._durable.branches import Branch, digest

LONGEST_NAME = 200


@dataclass(eq=False, slots=True)
class Step:
    name: str
    position: str
    fingerprint: str  # Of its name and input.
    input: str  # As JSON, to be shown.
    # None in a thread that the handler started. Such steps have no order, and match by content.
    branch: Branch | None
    # On the attempt's clock. `ended` stays 0 until its outcome has reached the handler.
    began: int
    ended: int = 0
    error: BaseException | None = None
    has_turn: bool = False  # It failed before, and is taken again in the same place of the order.
    is_one_call: bool = False  # Its work calls at most one agent, which can so share its key.
    items: list[Any] = field(default_factory=list)  # What a stream has given, as JSON data.

    def follows(self, other: "Step") -> bool:
        """Whether the handler may have known the other's outcome when it asked for this one."""
        if self.began < other.ended or self.branch is None or other.branch is None:
            return False
        then = next(each for each in self.branch.lineage() if each.born < other.ended)
        return then in other.branch.lineage()


def fingerprint_of(name: str, input: Any) -> str:
    return digest((json.dumps(name) + json.dumps(input, sort_keys=True)).encode())


def to_take_again(steps: Sequence[Step], failure: BaseException) -> set[str]:
    """The positions of the steps that failed the run, and of those that came of their failure.

    A failure that the handler got over stays stored, or the replay would take another path.
    """
    causes = {id(error) for error in _chain(failure)}
    again: set[str] = set()
    for index, step in enumerate(steps):
        if step.error is None or step.position in again:
            continue
        later = range(index + 1, len(steps))
        got_over = any(
            steps[n].ended and steps[n].error is None and steps[n].follows(step) for n in later
        )
        if id(step.error) in causes or not got_over:
            again.add(step.position)
            again.update(steps[n].position for n in later if steps[n].follows(step))
    return again


def _chain(error: BaseException) -> Iterator[BaseException]:
    pending, seen = [error], set()
    while pending:
        if id(each := pending.pop()) not in seen:
            seen.add(id(each))
            yield each
            pending += filter(None, (each.__cause__, each.__context__))
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
