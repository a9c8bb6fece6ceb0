"""The files that callers send: source, and sample data."""

import base64
import csv
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

LARGEST_SOURCE = 200_000
_PREVIEW_LINES, _PREVIEW_CHARACTERS, _PREVIEWED_FILES = 6, 1000, 20


def _check_path(name: str) -> str:
    parts = name.split("/")
    if {"", ".", ".."} & set(parts) or "\0" in name or len(name) > 500:
        raise ValueError("a file's name must be a short relative path, such as data/sales.csv")
    return name


def _check_base64(text: str) -> str:
    base64.b64decode("".join(text.split()), validate=True)
    return text


class Binary(BaseModel):
    model_config = ConfigDict(extra="forbid")

    base64: Annotated[str, AfterValidator(_check_base64)]


Content = str | Binary
Project = Mapping[str, Content]
FileName = Annotated[str, AfterValidator(_check_path)]
Files = Annotated[dict[FileName, Content], Field(max_length=1000)]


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
    """How each file begins. A model is shown no more of the data than this."""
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
