"""The `files` field that agents share: relative paths, each with its text or {"base64": …}.

Bad input raises ValueError, with the cause and the fix.
"""

import base64
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from par_wire.disk import write_atomically as write_atomically

_LONGEST_PATH = 1024
_LONGEST_NAME = 255
_LANGUAGES = {
    suffix: language
    for language, suffixes in {
        "python": "py pyi",
        "javascript": "js jsx mjs cjs",
        "typescript": "ts tsx mts cts",
        "rust": "rs",
        "markdown": "md",
        "yaml": "yml",
        "text": "txt",
    }.items()
    for suffix in suffixes.split()
}

T = TypeVar("T")


class Binary(BaseModel):
    model_config = ConfigDict(extra="forbid")

    base64: str


class Artifact(BaseModel):
    filename: str
    language: str
    code: str


def clean_path(path: str) -> str:
    """The normal form of a relative file path. Refuses one that leaves the folder."""
    shown = repr(path[:80])
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts:
        raise ValueError(f"{shown} leaves the folder; use a relative path without '..'")
    if path.rpartition("/")[2].strip() in ("", "."):
        raise ValueError(f"{shown} names no file; end it with a file name")
    if re.search(r"[\0\ud800-\udfff]", path):
        raise ValueError(f"{shown} has a character that no name can have; use a plain name")
    if len(path) > _LONGEST_PATH or any(len(part.encode()) > _LONGEST_NAME for part in parts):
        raise ValueError(f"{shown} is too long for a file system; use a shorter name")
    return "/".join(parts)


def clean_paths(files: Mapping[str, T]) -> dict[str, T]:
    """The same files under their clean paths, provided that one folder can hold them all."""
    cleaned: dict[str, T] = {}
    for given, content in files.items():
        if (path := clean_path(given)) in cleaned:
            raise ValueError(f"two names mean the same file, {path!r}; send it once")
        cleaned[path] = content
    if clash := folder_clash(cleaned):
        raise ValueError(f"{clash!r} is both a file and a folder; rename one")
    return cleaned


def folder_clash(paths: Iterable[str]) -> str | None:
    """A path that is used both for a file and for a folder, or None if there is none."""
    files = set(paths)
    folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
    return min(files & folders, default=None)


def decode_files(files: Mapping[str, str | Binary]) -> dict[str, str | bytes]:
    """The contents by clean path. A text file is a `str`, even if it was sent as base64."""
    return {
        path: content if isinstance(content, str) else _text_or_bytes(decode_file(path, content))
        for path, content in clean_paths(files).items()
    }


def decode_file(path: str, content: str | Binary) -> bytes:
    if isinstance(content, str):
        return content.encode()
    try:
        return base64.b64decode("".join(content.base64.split()), validate=True)
    except ValueError:
        raise ValueError(f"{path!r} is not valid base64; encode it again") from None


def encode_file(data: bytes) -> str | Binary:
    text = _text_or_bytes(data)
    return text if isinstance(text, str) else Binary(base64=base64.b64encode(data).decode())


def language_of(path: str) -> str:
    """The language that a file's suffix implies, for an artifact's `language` field."""
    suffix = PurePosixPath(path).suffix.removeprefix(".")
    return _LANGUAGES.get(suffix, suffix or "text")


def as_artifacts(files: Mapping[str, str]) -> list[Artifact]:
    """Text files in the form that `par-supervisor call --write` saves from `artifacts`."""
    return [Artifact(filename=n, language=language_of(n), code=code) for n, code in files.items()]


def from_artifacts(artifacts: object) -> dict[str, str]:
    """The files in another agent's `artifacts`, less any that is malformed or has a bad path."""
    files = {}
    for artifact in artifacts if isinstance(artifacts, list) else ():
        match artifact:
            case {"filename": str(name), "code": str(code)}:
                with suppress(ValueError):
                    files[clean_path(name)] = code
    return files


def fenced(text: str, language: str = "") -> str:
    """The text as a Markdown code block, with a fence longer than any inside it."""
    fence = max(["``", *re.findall(r"`+", text)], key=len) + "`"
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def _text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return data
