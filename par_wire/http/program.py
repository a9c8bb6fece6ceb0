"""What a program that serves HTTP is sent, and which of its paths only other agents may call."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import quote, unquote

from apkg_tools.manifest import Export
from par_wire.errors import AgentError
from par_wire.headers import CALLER, DEPTH, PRINCIPAL, REQUEST_ID
from par_wire.http.messages import Headers
from par_wire.tickets import Caller

_MOST_DECODINGS = 3
# What some servers ignore at the end of a path's segment: parameters, dots and white space.
_IGNORED_ENDING = re.compile(r";[^/]*|(?<=[^/.\s])[.\s]+(?=/|$)")


def export_target(export: Export) -> bytes:
    return quote(export.path or f"/exports/{export.name}", safe="/%?=&:@+,").encode()


def export_lines(request_id: str, traceparent: str | None) -> bytes:
    """The header lines of a call to a `path` export, but for its caller and its length."""
    trace = f"traceparent: {traceparent}\r\n" if traceparent else ""
    return (
        "host: localhost\r\ncontent-type: application/json\r\n"
        "accept: application/json, text/event-stream, */*\r\n"
        f"{REQUEST_ID}: {request_id}\r\n{trace}"
    ).encode()


def for_program(headers: Headers) -> Headers:
    """Without what could pass for PAR's own headers. CGI and WSGI read `_` in a name as `-`."""
    return [header for header in headers if not header[0].startswith((b"par-", b"par_"))]


def caller_headers(caller: Caller, depth: int) -> Headers:
    """Who calls. A program may send these back with the calls that it makes in turn."""
    known = {PRINCIPAL: caller.principal, CALLER: caller.agent, DEPTH: depth}
    return [(name.encode(), str(value).encode()) for name, value in known.items() if value]


def caller_lines(caller: Caller, depth: int) -> bytes:
    return b"".join(b"%s: %s\r\n" % header for header in caller_headers(caller, depth))


class InternalPaths:
    """Refuses every spelling that a common server takes for the path of an internal export."""

    def __init__(self, exports: Iterable[Export]) -> None:
        paths = [export_target(e) for e in exports if e.internal and e.kind == "http"]
        self._paths = {form for path in paths for form in _readings(path)}

    def check(self, raw_path: bytes) -> None:
        if self._paths and any(map(self._covers, _readings(raw_path))):
            raise AgentError("internal_export", "Only other agents may call this path.", 403)

    def _covers(self, path: str) -> bool:
        # Rails and others take /path.json for /path.
        return path in self._paths or posixpath.splitext(path)[0] in self._paths


def _readings(raw_path: bytes) -> set[str]:
    """The paths that servers may make of this one. They differ in what they decode, and when."""
    texts = [raw_path.decode(errors="replace")]
    for _ in range(_MOST_DECODINGS):
        texts.append(unquote(texts[-1]))
    readings = set()
    for text in set(texts):
        path = re.split(r"[?#\0]", text, maxsplit=1)[0].replace("\\", "/")
        if path.strip("/").count("/") and path.startswith("//"):
            # Node's `new URL(request.url, base)` reads //host/path as a host and a path.
            readings |= _normal_forms(path.lstrip("/").partition("/")[2])
        readings |= _normal_forms(path)
    return readings


def _normal_forms(path: str) -> set[str]:
    """Dot segments may be resolved before or after escapes are decoded, and slashes merged."""
    forms = set()
    for resolved in (path, _without_dot_segments(path)):
        text = unicodedata.normalize("NFKC", unquote(resolved)).casefold()
        forms.add(posixpath.normpath("/" + _IGNORED_ENDING.sub("", text).lstrip("/")))
    return forms


def _without_dot_segments(path: str) -> str:
    """As a URL parser does it: %2e is a dot, %2f is no slash, and an empty segment counts."""
    kept: list[str] = []
    for segment in path.split("/"):
        dots = segment.lower().replace("%2e", ".")
        if dots == "..":
            del kept[-1:]
        elif dots != ".":
            kept.append(segment)
    return "/".join(kept)
