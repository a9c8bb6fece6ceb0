"""ruff: its safe fixes, and its findings."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from par_coder.checks.tree import source_tree
from par_coder.findings import Finding, checker_failed
from par_worker.processes import PythonProcess


async def fix_lint(
    project: Mapping[str, str],
    names: Sequence[str],
    rules: Sequence[str],
    leave: Sequence[str] = (),
) -> dict[str, str]:
    """The named files after ruff's safe fixes, except fixes for the rules in `leave`."""
    # Fixes respect `noqa`, so that an import kept for its side effect is not deleted.
    options = ["--fix-only", f"--config=lint.unfixable={json.dumps(leave)}"]
    with source_tree(project) as root:
        await _ruff(root, names, rules, options)
        return {name: (root / name).read_bytes().decode() for name in names}


async def check_lint(
    project: Mapping[str, str], names: Sequence[str], rules: Sequence[str]
) -> list[Finding]:
    with source_tree(project) as root:
        report = await _ruff(root, names, rules, ["--ignore-noqa", "--output-format=json"])
    return [
        Finding(
            check="ruff",
            filename=str(Path(item["filename"]).relative_to(root)),
            line=item["location"]["row"],
            code=item["code"],
            message=item["message"],
        )
        for item in json.loads(report or "[]")
    ]


async def _ruff(root: Path, names: Sequence[str], rules: Sequence[str], options: list[str]) -> str:
    if not names:
        return ""
    done = await PythonProcess(
        *("-m", "ruff", "check", "--isolated", "--no-cache", "--exit-zero"),
        f"--target-version=py3{sys.version_info.minor}",
        *([f"--select={','.join(rules)}"] if rules else []),
        "--ignore=EXE001,EXE002",  # These are about a file's mode, and an artifact has none.
        *options,
        *(f"./{name}" for name in names),  # So that no name reads as an option.
        folder=root,
    ).run()
    if done.returncode != 0:
        raise checker_failed("ruff", done)
    return done.stdout
