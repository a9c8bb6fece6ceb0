"""Versions of Python, as people write them in agent.yaml and .python-version."""

import re

from apkg_tools.parsing.shapes import Scalar

_VERSION = re.compile(
    r"(?:c?python[@-]?)?(3(?:\.[0-9]{1,2}){0,2})(?:-(?:linux|macos)[\w-]*)?", re.IGNORECASE
)
_PART = r"(?:\.[0-9]{1,2})"
_CLAUSE = rf"(?:[<>]=?|[=!]=)[2-4]{_PART}{{0,2}}|[=!]=3{_PART}?\.\*|~=3{_PART}{{1,2}}"
_RANGE = re.compile(f"(?:{_CLAUSE})(?:,(?:{_CLAUSE})){{0,9}}")


def as_range(text: str) -> str:
    """`3.13` as `==3.13.*`. Never a path, which uv would run to learn its version."""
    text = "".join(text.split())
    if version := _VERSION.fullmatch(text):
        return f"=={version[1]}" + (".*" if version[1].count(".") < 2 else "")
    if text and not _RANGE.fullmatch(text):
        raise ValueError(f'{text!r} is not a version of Python. Write it like "3.13" or ">=3.12".')
    return text


def shown_range(versions: str) -> str:
    """`==3.13.*,>=3.12` as `3.13`."""
    exact = re.match(r"==([0-9.]*[0-9])", versions)
    return exact[1] if exact else versions


def _checked(text: str) -> str | None:
    return text.strip() if as_range(text) else None


PYTHON = Scalar(_checked, {"type": ["string", "number"]})
