"""Checks that the code a manifest names is there, without running any of it."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from apkg_tools import module_outline
from apkg_tools.layout import import_roots
from apkg_tools.module_outline import Outline, outline
from apkg_tools.parsing.findings import Findings, suggest
from apkg_tools.parsing.python_versions import shown_range
from apkg_tools.project.python import find_command, is_running
from apkg_tools.reader import Draft

_LARGEST_PARSED = 4 * 2**20


def check_code(draft: Draft) -> list[str]:
    """Checks each `module:name` in the draft, and returns the source files that they need."""
    outlines: dict[str, Outline | None] = {}
    read = _outliner(draft) if draft.references else outline
    for key, reference in draft.references.items():
        module, _, attribute = reference.partition(":")
        files = _module_files(draft.folder, module) or _in_a_member(draft, module)
        if not files:
            _report_missing_module(draft, key, module)
            continue
        names = [path.relative_to(draft.folder).as_posix() for path in files]
        for path, name in zip(files, names, strict=True):
            if name not in outlines:
                readable = path.suffix == ".py" and path.stat().st_size <= _LARGEST_PARSED
                found = outlines[name] = read(path) if readable else None
                if found and found.problem:
                    draft.findings.about(name).error("", found.problem, found.line)
        if found := outlines[names[-1]]:
            _check_name(found, attribute.partition(".")[0], names[-1], key, draft.findings)
    return list(outlines)


def _module_files(folder: Path, module: str) -> list[Path]:
    """The files that importing the module runs, its own last; none if it isn't in the folder."""
    *packages, name = module.split(".")
    for root in import_roots(folder):
        parent = root.joinpath(*packages)
        compiled = [*parent.glob(f"{name}.so"), *parent.glob(f"{name}.*.so")]
        for path in (parent / name / "__init__.py", parent / f"{name}.py", *compiled):
            if path.is_file():
                ends = range(1, len(packages) + 1)
                above = [root.joinpath(*packages[:end], "__init__.py") for end in ends]
                return [*filter(Path.is_file, above), path]
    return []


def _in_a_member(draft: Draft, module: str) -> list[Path]:
    """The same, in a project of the workspace whose root is the agent's folder."""
    root = draft.project.folder
    inner = (path for path in draft.project.members(root).values() if path.is_relative_to(root))
    found = (_module_files(draft.folder / path.relative_to(root), module) for path in inner)
    return next(filter(None, found), [])


def _report_missing_module(draft: Draft, key: str, module: str) -> None:
    top, roots = module.partition(".")[0], import_roots(draft.folder)
    *packages, name = module.split(".")
    beside = [path for root in roots for path in root.joinpath(*packages).glob("*.py")]
    known = [module.removesuffix(name) + path.stem for path in beside]
    problem = f"the package has no {module.replace('.', '/')}.py."
    declared = any(draft.values.get(key) for key in ("dependencies", "project", "setup"))
    installable = declared or top in {*sys.stdlib_module_names, "par_worker"}
    if installable and not _module_files(draft.folder, top):
        fix = suggest(module, known, "That is fine if a dependency provides it.")
        draft.findings.warn(key, f"{problem} {fix}")
    else:
        fix = suggest(module, known, "Create it, or add the dependency that provides it.")
        draft.findings.error(key, f"{problem} {fix}")


def _outliner(draft: Draft) -> Callable[[Path], Outline | None]:
    """Reads a file with the Python that will run it. Without that Python, with this one."""
    if is_running(draft.python):
        return outline
    python = _output(find_command(draft.python))

    def by_that_python(path: Path) -> Outline | None:
        answer = _output([python, "-I", "-S", module_outline.__file__, str(path)])
        return Outline(*json.loads(answer)) if answer else None

    def as_far_as_possible(path: Path) -> Outline | None:
        if (found := outline(path)).line is None:
            return found
        problem = f"not checked, as this machine lacks Python {shown_range(draft.python)}."
        draft.project.about(path.resolve()).warn("", f"{problem} A deploy checks it.")
        return None

    return by_that_python if python else as_far_as_possible


def _output(command: list[str]) -> str:
    """Empty if it failed. Its status is not used: in a supervisor, the reaper collects that."""
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def _check_name(found: Outline, name: str, file: str, key: str, findings: Findings) -> None:
    if found.problem or name in found.names:
        return
    if found.dynamic:
        fix = suggest(name, found.names, "That is fine if it is made at import.")
        findings.warn(key, f"`{name}` can't be seen in {file}. {fix}")
    else:
        fix = suggest(name, found.names, "Define it at the top level of that file.")
        findings.error(key, f"{file} has no `{name}`. {fix}")
