"""Finds the one line of a failure's text that names its cause."""

import re
from functools import lru_cache

_LONGEST = 300
# As Python, Node and the JVM print an exception: at the margin, and with a name that says so.
_EXCEPTION = re.compile(
    r"^(?:[\w.]*(?:Error|Exception|Exit|Interrupt)(?: \[\w+\])?(?::.*)?|panic: .*)$", re.MULTILINE
)
# In a Python traceback, the first line at the margin after the frames, whatever its class's name.
_AFTER_FRAMES = re.compile(r'^  File ".*\n(?:  .*\n)*(\S.*)', re.MULTILINE)


@lru_cache(1024)
def cause_of(failure: str) -> str:
    """The exception that the worker printed last, or else the failure's first line."""
    summary, _, output = failure.partition("\n")
    if "The worker " in summary and "The worker exited" not in summary:
        output = ""  # It was killed or it hung. Any exception that it printed, it had survived.
    found = _AFTER_FRAMES.findall(output) or _EXCEPTION.findall(output)
    return (found[-1] if found else summary.removesuffix(" Its last output:"))[:_LONGEST]
