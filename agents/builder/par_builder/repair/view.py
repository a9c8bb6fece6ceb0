"""Which of an agent's files the model is shown, and which it may change."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from apkg_tools.layout import MANIFEST_FILE, REQUIREMENTS_FILE
from par_builder.failure import Failure
from par_builder.files import LARGEST_SOURCE, text_of
from par_builder.repair.records import Case

_SHOWN_CHARACTERS = 40_000
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson")


def editable_files(case: Case) -> list[str]:
    """Every text file but the data. A model sees a file whole before it may change it."""
    names = [case.file] if case.only_file else sorted(case.project)
    return [
        name
        for name in names
        if isinstance(text := case.project.get(name), str)
        and len(text) <= LARGEST_SOURCE
        and name not in case.data_files
        and PurePosixPath(name).suffix.lower() not in _TABLES
    ]


def suspects(case: Case, failure: Failure) -> list[str]:
    """The files that the failure passed through, from the one that raised to its callers."""
    editable = editable_files(case)
    names = [*(frame.file for frame in reversed(failure.frames)), case.file]
    return [name for name in dict.fromkeys(names) if name in editable]


def shown_files(case: Case, failure: Failure, first: Sequence[str]) -> list[str]:
    """`first`, and then as much as fits: the suspects, the manifest, and other code by size."""
    editable = editable_files(case)
    code = [name for name in editable if name.endswith(".py") and not _is_test(name)]
    code.sort(key=lambda name: len(text_of(case.project, name)))
    shown, room = list(first), _SHOWN_CHARACTERS
    for name in [*suspects(case, failure), MANIFEST_FILE, REQUIREMENTS_FILE, *code]:
        size = len(text_of(case.project, name))
        if name in editable and name not in shown and size <= room:
            shown.append(name)
            room -= size
    return shown


def _is_test(name: str) -> bool:
    path = PurePosixPath(name)
    return path.name.startswith("test_") or "tests" in path.parts
