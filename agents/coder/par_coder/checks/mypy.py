"""mypy, started from a cache that already knows the standard library and pytest."""

import ast
import asyncio
import fcntl
import hashlib
import json
import shutil
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path, PurePosixPath

from par_coder.checks.suppressions import without_mypy_comments
from par_coder.checks.syntax import parse, syntax_error
from par_coder.checks.tree import import_roots, source_tree
from par_coder.findings import Finding, checker_failed
from par_coder.paths import is_python, is_test
from par_worker.processes import PythonProcess

_COMMAND = (
    *("-m", "mypy", "--config-file=", "--output=json", "--explicit-package-bases"),
    "--check-untyped-defs",
    "--ignore-missing-imports",  # The caller's libraries are not here. The tests find a wrong one.
)
_USUAL_IMPORTS = (
    "import argparse, asyncio, bisect, collections, csv, dataclasses, datetime, decimal, enum, "
    "fractions, functools, hashlib, heapq, itertools, json, logging, math, pathlib, pytest, "
    "random, re, statistics, string, tempfile, textwrap, unicodedata, unittest.mock, uuid\n"
)
_WARMER = ThreadPoolExecutor(max_workers=1, thread_name_prefix="mypy-warmer")


def warm_cache(workspace: Path) -> Future[Path]:
    """Fills mypy's cache once for all replicas, in a thread that outlives the request."""
    return _WARMER.submit(_fill_cache, workspace / "mypy")


def _fill_cache(folder: Path) -> Path:
    identity = [_COMMAND, _USUAL_IMPORTS, sys.version, version("mypy"), version("pytest")]
    cache = folder / hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not cache.exists():
            draft = folder.resolve() / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            with source_tree({"usual_imports.py": _USUAL_IMPORTS}) as root:
                mypy = PythonProcess(*_COMMAND, f"--cache-dir={draft}", ".", folder=root)
                done = mypy.run_blocking()
            if done.returncode != 0:
                raise checker_failed("mypy", done)
            draft.rename(cache)
    return cache


async def check_types(
    project: Mapping[str, str], changed: Sequence[str], workspace: Path
) -> list[Finding]:
    """Type errors in the whole project, since a changed signature breaks its callers."""
    # Give mypy no file that fails to parse, and no stub that would hide its module.
    sources = {
        name: without_mypy_comments(code)
        for name, code in project.items()
        if is_python(name)
        and not (name.endswith(".pyi") and name.removesuffix("i") in project)
        and not syntax_error(name, code)
    }
    targets = [f"./{name}" for name in sources if name in changed or _is_importable(name)]
    if not targets:
        return []
    warm = await asyncio.wrap_future(warm_cache(workspace))
    with source_tree(sources) as root:
        # Each check gets its own copy. A shared cache would hold callers' code, and mypy takes a
        # file with the same name, size and second of writing for unchanged.
        shutil.copytree(warm, root.parent / "cache")
        done = await PythonProcess(
            *_COMMAND,
            "--cache-dir=../cache",
            *targets,
            folder=root,
            variables={"MYPYPATH": ":".join(import_roots(project))},
        ).run()
    reports = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    findings = [
        Finding(
            check="mypy",
            filename=str(PurePosixPath(report["file"])),
            line=report["line"] if report["line"] > 0 else None,
            code=report["code"],
            message=report["message"],
        )
        for report in reports
        if report["severity"] == "error"
    ]
    if done.returncode == 2:
        said = "; ".join(map(str, findings)) or (done.stderr + done.stdout).strip()[:600]
        message = f"mypy could not check the files: {said.replace(f'{root}/', '')}"
        return [Finding(check="mypy", code="stopped", message=message)]
    if done.returncode != (1 if findings else 0):
        raise checker_failed("mypy", done)
    return [finding for finding in findings if not _is_deliberate(finding, sources)]


def _is_importable(name: str) -> bool:
    """Whether the path is a valid module name. If not, mypy may see two `main.py` as one."""
    return all(part.isidentifier() for part in PurePosixPath(name).with_suffix("").parts)


def _is_deliberate(finding: Finding, sources: Mapping[str, str]) -> bool:
    """Whether the error is inside a test's `raises` block, where a wrong type is intended."""
    name = finding.filename or ""
    return is_test(name) and any(
        node.lineno < (finding.line or 0) <= (node.end_lineno or 0)
        and any("raises" in ast.unparse(item).partition("(")[0].lower() for item in node.items)
        for node in ast.walk(parse(sources.get(name, "")))
        if isinstance(node, ast.With)
    )
