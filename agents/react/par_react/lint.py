"""Runs ruff on a changed file, and reports only the findings that the change introduced."""

import json
import re
from collections import Counter
from typing import NamedTuple

from par_react.child import ChildFailed
from par_worker.edits import split_lines
from par_worker.processes import PythonProcess

RUFF = ["-m", "ruff", "check", "--isolated", "--no-cache", "--select=E9,F", "--output-format=json"]
# The newest grammar, since nothing says which Python the project is for.
TARGET = "--target-version=py314"
SYNTAX_ERROR = "invalid-syntax"


class Finding(NamedTuple):
    code: str
    message: str
    line: int
    source: str

    @property
    def kind(self) -> tuple[str, str]:
        """Identifies the finding without line numbers, which an edit changes."""
        return self.code, re.sub(r"line \d+", "line", self.message)


async def new_findings(path: str, before: str, after: str) -> list[str]:
    if not path.endswith((".py", ".pyi")):
        return []
    found = await _check(path, after)
    known = await _check(path, before) if found and before else []
    if any(finding.code == SYNTAX_ERROR for finding in known):
        # Ruff saw nothing else while the file did not parse, so other findings may be old.
        found = [finding for finding in found if finding.code == SYNTAX_ERROR]
    allowance = Counter(finding.kind for finding in known)
    old_lines = {finding.source for finding in known}
    fresh = []
    for finding in sorted(found, key=lambda each: each.source not in old_lines):
        allowance[finding.kind] -= 1
        if allowance[finding.kind] < 0:
            fresh.append(f"{path}:{finding.line}: {finding.code} {finding.message}")
    return fresh


async def _check(path: str, text: str) -> list[Finding]:
    # Use a stand-in name, as ruff skips folders like venv/. Only `__init__` and the suffix matter.
    name = "__init__" if path.rpartition("/")[2].startswith("__init__.") else "module"
    filename = f"--stdin-filename={name}.{path.rpartition('.')[2]}"
    done = await PythonProcess(*RUFF, TARGET, "--exit-zero", filename).run(text)
    if done.returncode != 0:
        raise ChildFailed(f"ruff ended with status {done.returncode}: {done.stderr[-500:]}")
    lines = [*split_lines(text), ""]
    findings = []
    for each in json.loads(done.stdout or "[]"):
        row = each["location"]["row"]
        source = lines[min(row, len(lines)) - 1].strip()
        findings.append(Finding(each["code"], each["message"], row, source))
    return findings
