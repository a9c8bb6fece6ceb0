"""What went wrong in a check or a run, as it was observed."""

import re
from collections.abc import Collection
from typing import Literal, get_args

from pydantic import BaseModel

# In the order in which a run gets through them.
Stage = Literal["check", "load", "arguments", "call", "tests"]

_FRAME = re.compile(r'^[ |]*File "([^"\n]+)", line (\d{1,9}), in (\S+)', re.MULTILINE)
_EXCEPTION = re.compile(r"([A-Za-z_][\w.]*): (.*)", re.DOTALL)
_TRACE_START = "Traceback (most recent call last):"
LONGEST_TRACE = 6000


class Frame(BaseModel):
    file: str
    line: int
    function: str = ""


class Failure(BaseModel):
    error_type: str
    message: str
    trace: str = ""
    stage: Stage = "call"
    passed: int = 0  # The examples, or the tests, that got through this stage first.
    frames: list[Frame] = []  # Those in the project's own files, outermost first.
    status: int | None = None  # Set if PAR or the agent refused, and no exception was raised.
    # Names read from the live objects when it failed, which a trace does not show.
    attributes: list[str] = []
    keys: list[str] = []
    variables: list[str] = []
    unawaited: list[str] = []

    @property
    def file(self) -> str | None:
        return self.frames[-1].file if self.frames else None

    @property
    def line(self) -> int | None:
        return self.frames[-1].line if self.frames else None

    @property
    def reach(self) -> tuple[int, int]:
        return get_args(Stage).index(self.stage), self.passed

    @property
    def signature(self) -> str:
        """The error without its numbers and addresses, so that a repeat of it compares equal."""
        message = re.sub(r"\b(0x[0-9a-f]+|\d+(\.\d+)?)\b", "#", self.message.partition("\n")[0])
        return f"{self.error_type}: {message[:300]}"


def failed_check(error_type: str, message: str, file: str, line: int | None = None) -> Failure:
    frames = [Frame(file=file, line=line or 0)]
    return Failure(error_type=error_type, message=message, stage="check", frames=frames)


def split_exception(text: str) -> tuple[str, str]:
    """The type and the message of `pkg.KeyError: 'a'`."""
    found = _EXCEPTION.fullmatch(text)
    return (found[1].rpartition(".")[2], found[2]) if found else ("Error", text)


def last_exception(trace: str) -> str:
    """The `Type: message` line of a trace, which is the first after its last frame."""
    lines = trace.rpartition(_TRACE_START)[2].strip("\n").split("\n")
    last_frame = max((i for i, line in enumerate(lines) if _FRAME.match(line)), default=0)
    return next((line for line in lines[last_frame:] if line[:1].strip()), lines[-1]).strip()


def own_frames(trace: str, files: Collection[str]) -> list[Frame]:
    """The last exception's frames that are in these files, wherever those were unpacked."""
    frames = []
    for path, line, function in _FRAME.findall(trace.rpartition(_TRACE_START)[2]):
        if re.search(r"/(site-packages|python3\.\d+|par_worker)/", path):
            continue
        if matching := [name for name in files if f"/{path}".endswith(f"/{name}")]:
            frames.append(Frame(file=max(matching, key=len), line=int(line), function=function))
    return frames
