"""Finds a request's lines in an agent's log. No I/O."""

import math
import re
import time
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence

from pydantic import BaseModel, Field

_STAMP_LENGTH = len("2026-01-01T00:00:00Z")
_LINE = re.compile(r"^(\S+) \[(\w+)\] (?:\[request ([\w.:-]+)\] )?(.*)", re.MULTILINE)
# A worker logs this before a handler's traceback, whatever the log's format.
_FAILURE = re.compile(r" failed \(request ([\w.:-]+)\)$")
_LONGEST_LINE = 2000
# A line is stamped when the supervisor reads it, which may be after the reply.
_LATE = 0.25
_LATEST = 30  # For a line that names its request.


class LogLine(BaseModel):
    time: str
    agent: str
    source: str = Field(description="The worker's pid, or `par`.")
    text: str
    certain: bool = Field(description="If false, it was only written while the request ran.")


def lines_of(
    log: str, agent: str, ids: Collection[str], times: Sequence[tuple[float, float]]
) -> Iterator[LogLine]:
    """Those from between each start and end, unless they are known to be another request's."""
    failed: dict[str, str] = {}  # By source, the request whose traceback it is writing.
    position = 0
    for at, (start, end) in enumerate(times):
        following = times[at + 1][0] if at + 1 < len(times) else math.inf
        position, likely_until = max(position, _offset(log, start)), _offset(log, end + _LATE + 1)
        until = _offset(log, min(end + _LATEST, following))
        for line in _LINE.finditer(log, position, until):
            stamp, source, owner, text = line.groups()
            if failure := _FAILURE.search(text):
                owner = failed[source] = failure[1]
            elif not owner and source in failed:
                owner = failed[source]
                if text[:1].strip() and not text.startswith("Traceback "):  # The exception.
                    del failed[source]
            if owner in ids if owner else line.start() < likely_until:
                shown, certain = text[:_LONGEST_LINE], bool(owner)
                yield LogLine(time=stamp, agent=agent, source=source, text=shown, certain=certain)
        position = until


def _offset(log: str, moment: float) -> int:
    """Where the first line of that second, or of a later one, begins."""

    def stamp_at(offset: int) -> str:
        begins = log.rfind("\n", 0, offset) + 1
        return log[begins : begins + _STAMP_LENGTH]

    wanted = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
    return bisect_left(range(len(log)), wanted, key=stamp_at)
