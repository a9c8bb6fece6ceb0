"""Finds a request's lines in an agent's log. No I/O."""

import re
import time
from bisect import bisect_left
from collections.abc import Collection, Iterator

from pydantic import BaseModel, Field

_STAMP_LENGTH = len("2026-01-01T00:00:00Z")
_LINE = re.compile(r"^(\S+) \[(\w+)\] (?:\[request ([\w.:-]+)\] )?(.*)", re.MULTILINE)
# A worker logs this before a handler's traceback, whatever the log's format.
_FAILURE = re.compile(r" failed \(request ([\w.:-]+)\)$")
_LONGEST_LINE = 2000
# A line is stamped when the supervisor reads it, which may be after the reply.
_LATE = 0.25


class LogLine(BaseModel):
    time: str
    agent: str
    source: str = Field(description="The worker's pid, or `par`.")
    text: str
    certain: bool = Field(description="If false, it was only written while the request ran.")


def lines_between(
    log: str, agent: str, ids: Collection[str], start: float, end: float
) -> Iterator[LogLine]:
    """Those of these seconds, except the ones that are known to be another request's."""
    failed: dict[str, str] = {}  # By source, the request whose traceback it is writing.
    for line in _LINE.finditer(log, _offset(log, start), _offset(log, end + _LATE + 1)):
        stamp, source, owner, text = line.groups()
        if failure := _FAILURE.search(text):
            owner = failed[source] = failure[1]
        elif not owner and source in failed:
            owner = failed[source]
            if text[:1].strip() and not text.startswith("Traceback "):  # The exception ends it.
                del failed[source]
        if owner is None or owner in ids:
            shown = text[:_LONGEST_LINE]
            yield LogLine(time=stamp, agent=agent, source=source, text=shown, certain=bool(owner))


def _offset(log: str, moment: float) -> int:
    """Where the first line of that second, or of a later one, begins."""

    def stamp_at(offset: int) -> str:
        begins = log.rfind("\n", 0, offset) + 1
        return log[begins : begins + _STAMP_LENGTH]

    wanted = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
    return bisect_left(range(len(log)), wanted, key=stamp_at)
