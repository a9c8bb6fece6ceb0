"""The messages that the model is sent. The wording is in prompt.toml."""

import sys
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from par_coder.findings import Finding
from par_coder.request import Task
from par_coder.settings import Settings
from par_worker.files import fenced
from par_worker.model import Message

_PROMPT = tomllib.loads(Path(__file__).with_name("prompt.toml").read_text(encoding="utf-8"))
VERSION: int = _PROMPT["version"]
_MAX_FINDINGS_PER_CHECK = 8


def opening(task: Task, settings: Settings) -> list[Message]:
    system = _PROMPT["system"].format(
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        implementation_lines=settings.implementation_lines,
        test_lines=settings.test_lines,
        forbidden=", ".join(settings.forbidden_apis) or "(no API is forbidden)",
    )
    parts = [_PROMPT["goals"][task.goal], task.requirements]
    if task.constraints:
        parts.append("Constraints:\n" + "\n".join(f"- {rule}" for rule in task.constraints))
    if unseen := [*task.other_files, *task.binaries]:
        parts.append("Other files, not shown: " + ", ".join(unseen))
    parts.extend(f"File {name}:\n{fenced(text)}" for name, text in task.texts.items())
    return [
        {"role": "system", "content": system},
        {"role": "user", "content": "\n\n".join(filter(None, parts))},
    ]


def repair(reply: str, findings: Sequence[Finding], files: Mapping[str, str]) -> list[Message]:
    """The last reply and what was wrong with it. Earlier rounds are dropped to save tokens."""
    lines = []
    for check in dict.fromkeys(finding.check for finding in findings):
        group = [finding for finding in findings if finding.check == check]
        for finding in group[:_MAX_FINDINGS_PER_CHECK]:
            lines.append(f"- {finding}")
            # Quote the line too: formatting has changed the numbers since the model wrote it.
            if source := finding.source_line(files):
                lines.append(f"    {source[:200]}")
        if len(group) > _MAX_FINDINGS_PER_CHECK:
            lines.append(f"- and {len(group) - _MAX_FINDINGS_PER_CHECK} more from {check}")
    return [
        {"role": "assistant", "content": reply.strip() or "(no text)"},
        {"role": "user", "content": _PROMPT["repair"].format(findings="\n".join(lines))},
    ]
