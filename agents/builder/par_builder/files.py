"""The files that callers send: source, and sample data."""

import csv
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, Field

from par_worker.files import Binary, clean_path, clean_paths, decode_files

LARGEST_SOURCE = 200_000
_PREVIEW_LINES, _PREVIEW_CHARACTERS, _PREVIEWED_FILES = 6, 1000, 20


def _checked(files: dict[str, str | Binary]) -> dict[str, str | Binary]:
    decode_files(files)
    return clean_paths(files)


Content = str | Binary
Project = Mapping[str, Content]
FileName = Annotated[str, AfterValidator(clean_path)]
Files = Annotated[dict[str, Content], Field(max_length=1000), AfterValidator(_checked)]


def text_of(project: Project, name: str | None) -> str:
    content = project.get(name or "")
    return content if isinstance(content, str) else ""


def line_of(source: str, number: int | None) -> str:
    lines = source.split("\n")
    return lines[number - 1].strip() if number and number <= len(lines) else ""


def column_names(project: Project) -> list[str]:
    names: list[str] = []
    for name in project:
        if delimiter := {".csv": ",", ".tsv": "\t"}.get(PurePosixPath(name).suffix.lower()):
            header = text_of(project, name)[:10_000].splitlines()[:1]
            with suppress(csv.Error):
                names += next(csv.reader(header, delimiter=delimiter), [])
    return names


def previews(project: Project) -> str:
    """The first lines of each file. A model is shown no more of the data than this."""
    shown = []
    for name, content in list(project.items())[:_PREVIEWED_FILES]:
        if isinstance(content, str):
            start = "\n".join(content[:_PREVIEW_CHARACTERS].splitlines()[:_PREVIEW_LINES])
            shown.append(f"--- {name} begins:\n{start}")
        else:
            shown.append(f"--- {name} is binary")
    if others := list(project)[_PREVIEWED_FILES:]:
        shown.append(f"--- Also: {', '.join(others)[:2000]}")
    return "\n".join(shown) or "(none)"
