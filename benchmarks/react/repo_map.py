"""Times the ReAct agent's repo map on the Python standard library, cold and warm, at three sizes.

    .venv/bin/python -m benchmarks.react.repo_map

The peer is CPython's own `ast.parse` over the same files. Exits with 1 if a target is missed.
"""

import argparse
import ast
import contextlib
import random
import sys
import sysconfig
import tempfile
import time
import warnings
from pathlib import Path

from par_react.knowledge.cache import Cache
from par_react.knowledge.outlines import outline_files
from par_react.knowledge.repo_map import render_map

GOAL = "urljoin drops the query string when the reference is empty"
COLD_TARGET, WARM_TARGET, GROWTH_TARGET = 15.0, 1.0, 1.5


def library_files(lines: int) -> dict[str, str]:
    """A seeded sample of the library, so that every size has the same mix of files."""
    root = Path(sysconfig.get_path("stdlib"))
    paths = sorted(path for path in root.rglob("*.py") if "site-packages" not in path.parts)
    random.Random(0).shuffle(paths)
    # Many builds of Python come without the test suite, and so with too few lines.
    extra_root = Path(sysconfig.get_path("purelib"))
    extra = sorted(extra_root.rglob("*.py"))
    files: dict[str, str] = {}
    for path in [*paths, *extra]:
        name = path.relative_to(extra_root.parent if path.is_relative_to(extra_root) else root)
        files[str(name)] = path.read_text(errors="replace")
        lines -= files[str(name)].count("\n")
        if lines <= 0:
            return files
    raise SystemExit(f"This Python has {lines:,} lines too few. Lower --lines.")


def time_map(files: dict[str, str], folder: Path) -> float:
    started = time.perf_counter()
    render_map(outline_files(files, Cache(folder)), GOAL, tokens=4000)
    return time.perf_counter() - started


def time_peer(files: dict[str, str]) -> float:
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for text in files.values():
            with contextlib.suppress(SyntaxError, ValueError):
                ast.parse(text)
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=500_000)
    most = parser.parse_args().lines

    print("| Lines | Files | From outside the library | Cold | Warm | `ast.parse` | Cold / peer |")
    print("|---|---|---|---|---|---|---|")
    per_line = []
    for files in map(library_files, (most // 4, most // 2, most)):
        lines = sum(text.count("\n") for text in files.values())
        outside = sum(text.count("\n") for path, text in files.items() if "site-packages" in path)
        with tempfile.TemporaryDirectory() as folder:
            cold, warm = time_map(files, Path(folder)), time_map(files, Path(folder))
        peer = time_peer(files)
        per_line.append(cold / lines)
        print(
            f"| {lines:,} | {len(files):,} | {outside:,} lines | {cold:.2f} s | {warm:.2f} s "
            f"| {peer:.2f} s | {cold / peer:.1f} |"
        )
    checks = [
        ("cold seconds", cold, COLD_TARGET),
        ("warm seconds", warm, WARM_TARGET),
        (
            "cold time per line, largest size over smallest",
            per_line[-1] / per_line[0],
            GROWTH_TARGET,
        ),
    ]
    for name, value, target in checks:
        print(
            f"{name}: {value:.2f}, target under {target:g}: {'met' if value < target else 'MISSED'}"
        )
    return int(any(value >= target for _, value, target in checks))


if __name__ == "__main__":
    sys.exit(main())
