"""A problem that a check found, and how to tell new problems from old ones."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from subprocess import CompletedProcess
from typing import Literal

from pydantic import BaseModel, ConfigDict

from par_worker import AgentError

Check = Literal["format", "size", "forbidden", "ruff", "black", "mypy", "tests"]


class Finding(BaseModel):
    model_config = ConfigDict(frozen=True)

    check: Check
    message: str
    filename: str | None = None
    line: int | None = None
    code: str | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.filename, self.line) if part)
        label = f"{self.check} {self.code}" if self.code else self.check
        return f"{place} [{label}] {self.message}".lstrip()

    def source_line(self, files: Mapping[str, str]) -> str:
        lines = files.get(self.filename or "", "").split("\n")
        return lines[self.line - 1].strip() if self.line and 0 < self.line <= len(lines) else ""


def checker_failed(tool: str, done: CompletedProcess[str]) -> AgentError:
    """The error for a checker that crashed, whose lack of findings must not pass for a result."""
    return AgentError(
        "checker_failed",
        f"{tool} ended with status {done.returncode} and no verdict. Check the coder's settings "
        f"and resources.memory. It said: {(done.stderr or done.stdout).strip()[-600:]}",
        status=500,
    )


def only_new(
    found: Sequence[Finding],
    files: Mapping[str, str],
    known: Sequence[Finding],
    originals: Mapping[str, str],
) -> list[Finding]:
    """The findings that are new: each one `known` from `originals` cancels a like one."""
    excuses = Counter(map(identity, known))
    old_lines = {(identity(each), each.source_line(originals)) for each in known}
    new = []
    # Findings on untouched lines are excused first, so the one reported is the one just written.
    for finding in sorted(
        found, key=lambda each: (identity(each), each.source_line(files)) not in old_lines
    ):
        excuses[identity(finding)] -= 1
        if excuses[identity(finding)] < 0:
            new.append(finding)
    return sorted(new, key=lambda each: (each.filename or "", each.line or 0))


def identity(finding: Finding) -> tuple[object, ...]:
    """What stays the same while a problem lasts: not line numbers, nor objects' addresses."""
    message = re.sub(r"line \d+|(?<=\.py):\d+|(?<= at )0x[0-9a-f]+", "", finding.message)
    return finding.check, finding.filename, finding.code, message
