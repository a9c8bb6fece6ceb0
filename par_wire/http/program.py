"""What a program that serves HTTP is sent, and which of its paths only other agents may call."""

import posixpath
import re
import unicodedata
from urllib.parse import quote, unquote

from apkg_tools.manifest import Export, Manifest
from par_wire.errors import AgentError
from par_wire.headers import CALLER, DEPTH, PRINCIPAL, REQUEST_ID
from par_wire.http.messages import Headers
from par_wire.http.upstream import Upstream
from par_wire.http.upstream_connection import UpstreamConnection, UpstreamRequest
from par_wire.tickets import Caller

_MOST_DECODINGS = 3
_PLAIN = re.compile(rb"(/[a-z0-9_-]+)+")
# What some servers ignore at the end of a path's segment: parameters, dots and white space.
_IGNORED_ENDING = re.compile(r";[^/]*|(?<=[^/.\s])[.\s]+(?=/|$)")
# Headers that a client must not set. CGI, WSGI and PHP read `_` or `.` in a name as `-`.
_is_reserved = re.compile(
    rb"par[-_.]"
    rb"|x[_.](?:forwarded.|request.id$)|x-(?:forwarded[_.]|request[_.]id$)"  # The gateway's own.
    rb"|script_name$|path_info$"  # With these, gunicorn lets its proxy choose the route.
).match


def export_target(export: Export) -> bytes:
    return quote(export.path or f"/exports/{export.name}", safe="/%?=&:@+,").encode()


def export_lines(request_id: str, traceparent: str | None, principal: str) -> bytes:
    """The header lines of a call to a `path` export."""
    trace = f"traceparent: {traceparent}\r\n" if traceparent else ""
    return (
        "host: localhost\r\ncontent-type: application/json\r\n"
        f"{REQUEST_ID}: {request_id}\r\n{PRINCIPAL}: {principal}\r\n{trace}"
    ).encode()


async def post_input(
    upstream: Upstream, target: bytes, lines: bytes, body: bytes, silence: float
) -> UpstreamConnection:
    """Call a `path` export. With no input, a path that refuses POST is asked with GET."""
    body = body or b"{}"
    head = b"POST %s HTTP/1.1\r\n%scontent-length: %d\r\n\r\n" % (target, lines, len(body))
    reply = await upstream.send(UpstreamRequest(head + body), silence)
    if reply.status != 405 or body.strip() != b"{}":
        return reply
    reply.release()
    return await upstream.send(
        UpstreamRequest(b"GET %s HTTP/1.1\r\n%s\r\n" % (target, lines)), silence
    )


def for_program(headers: Headers, principal: str) -> Headers:
    """A route's headers, less any that could pass for PAR's."""
    kept = [header for header in headers if not _is_reserved(header[0])]
    return [*kept, (PRINCIPAL.encode(), principal.encode())]


def calling_agent(caller: Caller, depth: int) -> Headers:
    """Headers for a call that another agent makes, or that is nested in one."""
    known = {CALLER: caller.agent, DEPTH: depth}
    return [(name.encode(), str(value).encode()) for name, value in known.items() if value]


class InternalPaths:
    """Refuses every spelling that a common server takes for the path of an internal export."""

    def __init__(self, manifest: Manifest) -> None:
        paths = [export_target(e) for e in manifest.exports if e.internal and e.kind == "http"]
        # An app that knows its prefix, as FastAPI's `root_path`, serves each route under it too.
        paths += [b"/agents/%s%s" % (manifest.name.encode(), path) for path in paths]
        self._paths = {form for path in paths for form in _readings(path)}

    def check(self, raw_path: bytes) -> None:
        if self._paths and any(map(self._covers, _readings(raw_path))):
            raise AgentError("internal_export", "Only other agents may call this path.", 403)

    def _covers(self, path: str) -> bool:
        # Rails and others take /path.json for /path.
        return path in self._paths or posixpath.splitext(path)[0] in self._paths


def _readings(raw_path: bytes) -> set[str]:
    """The paths that servers may make of this one. They differ in what they decode, and when."""
    if _PLAIN.fullmatch(raw_path):
        return {raw_path.decode()}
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
