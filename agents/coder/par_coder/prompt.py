"""The messages that the model is sent. The wording is in prompt.toml."""

import json
import sys
import tomllib
from bisect import bisect
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path

from par_coder.findings import Finding
from par_coder.request import Task
from par_coder.settings import Settings
from par_worker.model import Message

_PROMPT = tomllib.loads(Path(__file__).with_name("prompt.toml").read_text(encoding="utf-8"))
VERSION: int = _PROMPT["version"]
_MAX_FINDINGS_PER_CHECK = 8
_MAX_FAILURES = 2
_TURN_BYTES = 1600
_HISTORY_BYTES = 4000
_LISTING_BYTES = 1200


def opening(
    task: Task,
    settings: Settings,
    shown: Sequence[str] = (),
    hidden: Sequence[str] = (),
    failures: Sequence[Finding] = (),
) -> list[Message]:
    """`shown` holds the excerpts of the files, and `hidden` names those not shown whole."""
    system = _PROMPT["system"].format(
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        shape=_PROMPT["changes" if task.texts else "new_files"],
        implementation_lines=settings.implementation_lines,
        test_lines=settings.test_lines,
        forbidden=", ".join(settings.forbidden_apis) or "(no API is forbidden)",
    )
    system += _PROMPT["read"] if hidden and settings.max_reads else ""
    system += _PROMPT["question"] if task.allow_question else ""
    parts = [_history(task.history), _PROMPT["goals"][task.goal], task.requirements]
    if task.constraints:
        parts.append("Constraints:\n" + "\n".join(f"- {rule}" for rule in task.constraints))
    if task.dependencies:
        parts.append(f"Installed packages: {', '.join(task.dependencies)}")
    if failures:
        examples = "\n".join(f"- {each}" for each in failures[:_MAX_FAILURES])
        parts.append(f"Tests that fail now: {len(failures)}. The first:\n{examples}")
    if unseen := [*task.other_files, *hidden, *task.binaries]:
        parts.append(f"Other files, in part or not shown: {_listing(unseen)}")
    if not task.texts:
        parts.append(_PROMPT["with_tests"])
    return [
        {"role": "system", "content": system},
        {"role": "user", "content": "\n\n".join(filter(None, [*parts, *shown]))},
    ]


def _history(turns: Sequence[str]) -> str:
    """The latest turns that fit. Each is cut short, so that one long reply can't hide the rest."""
    latest = [
        turn
        if len(turn) <= _TURN_BYTES
        else f"{turn[: _TURN_BYTES // 2]} … {turn[-_TURN_BYTES // 2 :]}"
        for turn in reversed(turns)
    ]
    kept = reversed(_within(latest, _HISTORY_BYTES))
    return "The conversation so far:\n" + "\n".join(kept) if turns else ""


def _listing(names: Sequence[str]) -> str:
    kept = _within(names, _LISTING_BYTES)
    return ", ".join(kept) + (
        f" and {len(names) - len(kept)} more" if len(kept) < len(names) else ""
    )


def _within(items: Sequence[str], room: int) -> Sequence[str]:
    return items[: bisect(list(accumulate(len(item) + 2 for item in items)), room)]


def more_files(names: Sequence[str], shown: Sequence[str], is_last: bool) -> list[Message]:
    """The model's request to read, and its answer. Both stay in every later request."""
    parts = [*shown, _PROMPT["last_read"]] if is_last else shown
    return [
        {"role": "assistant", "content": json.dumps({"read": names})},
        {"role": "user", "content": "\n\n".join(parts)},
    ]


def repair(reply: str, findings: Sequence[Finding], files: Mapping[str, str]) -> list[Message]:
    """The last reply and what was wrong with it. Earlier rounds are dropped to save tokens."""
    lines = []
    for check in dict.fromkeys(finding.check for finding in findings):
        group = [finding for finding in findings if finding.check == check]
        # Tracebacks are long.
        most = _MAX_FAILURES + 1 if check == "tests" else _MAX_FINDINGS_PER_CHECK
        for finding in group[:most]:
            lines.append(f"- {finding}")
            # Quote the line too: formatting has changed the numbers since the model wrote it.
            if source := finding.source_line(files):
                lines.append(f"    {source[:200]}")
        if len(group) > most:
            lines.append(f"- and {len(group) - most} more from {check}")
    return [
        {"role": "assistant", "content": reply.strip() or "(no text)"},
        {"role": "user", "content": _PROMPT["repair"].format(findings="\n".join(lines))},
    ]
