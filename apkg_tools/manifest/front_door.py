"""The values of `cors` and `public`, and which requests they cover."""

import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import quote, unquote

from apkg_tools.parsing.scalars import TEXT

ANY_ORIGIN = "*"
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?/?")
_DEFAULT_PORTS = {"http": "80", "https": "443"}
# What some server would decode again, cut a path at, or take for a slash.
_SPECIAL = re.compile(r"[%;?#\\\x00-\x1f\x7f]")
# A segment that some server would drop or resolve: an empty one, or one of dots and white space.
_DROPPED = re.compile(r"//|/[.\s]+(?:/|$)")


def read_origin(text: str) -> str:
    """In the form in which a browser sends it."""
    typed: str = TEXT.parse(text).strip().lower()
    if typed == ANY_ORIGIN:
        return typed
    match = _ORIGIN.fullmatch(typed)
    if match is None or int(match[3] or 0) > 65535:
        fix = "Give a scheme and a host with no path, like https://app.example, or * alone for all."
        raise ValueError(f"{text!r} is not an origin. {fix}")
    scheme, host, port = match.groups()
    return f"{scheme}://{host}" + ("" if port in (None, _DEFAULT_PORTS.get(scheme)) else f":{port}")


def read_public_path(text: str) -> str:
    """In the form in which a client sends it."""
    typed: str = TEXT.parse(text).strip()
    fixed = typed[:-1] if typed.endswith("/*") else typed
    if not fixed.startswith("/") or "*" in fixed:
        fix = "Give a whole path, like /webhook, or all that is in a folder, like /ui/*."
        raise ValueError(f"{text!r} is not a path of the agent. {fix}")
    if not is_unambiguous(fixed):
        fix = "Leave out any query, `;`, `\\`, `//`, `.` or `..`."
        raise ValueError(f"Servers differ in how they read {text!r}. {fix}")
    return quote(typed, safe="/%*!$&'()+,=:@")


def is_public(patterns: Iterable[str], path: str) -> bool:
    """Whether a request's path, still encoded, is one of these or is in one of these folders.

    The path is passed on as it came, so only a spelling that all servers read alike is open.
    """
    for pattern in patterns:
        if path.startswith(pattern[:-1]) if pattern.endswith("*") else path == pattern:
            return is_unambiguous(path)
    return False


def is_unambiguous(path: str) -> bool:
    try:
        decoded = unicodedata.normalize("NFKC", unquote(path, errors="strict"))
    except UnicodeDecodeError:
        return False
    same_segments = decoded.count("/") == path.count("/")
    return same_segments and not _SPECIAL.search(decoded) and not _DROPPED.search(decoded)
