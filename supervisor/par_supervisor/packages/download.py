"""Fetches a package from a URL and checks it against its SHA-256."""

import base64
import contextlib
import hashlib
import re
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from apkg_tools.errors import PackageError
from apkg_tools.package.contents import ArchiveLimits
from par_supervisor.packages import s3

_TIMEOUT = 60


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://", s3.SCHEME))


def shown_url(url: str) -> str:
    """Without its query and user, either of which may be a credential."""
    if url.startswith(s3.SCHEME):
        return _split_checksum(url)[0]
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def download(url: str, destination: Path, limits: ArchiveLimits, sha256: str | None = None) -> None:
    """The checksum is the one given, or in `#sha256=HEX`, or in the file at URL + `.sha256`."""
    url, fragment = _split_checksum(url)
    if s3.is_folder(url):
        raise PackageError(f"{url} is a folder. Name one package in it, or give it to --packages.")
    expected = _checksum_in(sha256 or fragment) if sha256 or fragment else None
    try:
        expected = expected or _published_checksum(url)
        digest, size = hashlib.sha256(), 0
        with _open(url) as (reply, announced), open(destination, "wb") as file:
            limits.check_packed(announced)
            while chunk := reply.read(2**20):
                size += len(chunk)
                limits.check_packed(size)
                digest.update(chunk)
                file.write(chunk)
    except (OSError, HTTPException, ValueError) as error:
        raise PackageError(
            f"Can't download {shown_url(url)}: {error}. "
            "Check the URL, or download the file and deploy that."
        ) from None
    if digest.hexdigest() != expected:
        raise PackageError(
            f"{shown_url(url)} has the SHA-256 {digest.hexdigest()}, not {expected}. "
            "It is damaged or was replaced; check the source."
        )


def _split_checksum(url: str) -> tuple[str, str]:
    """In an S3 key, `#` is an ordinary character."""
    address, _, checksum = url.partition("#sha256=" if url.startswith(s3.SCHEME) else "#")
    return address, checksum


@contextlib.contextmanager
def _open(url: str) -> Iterator[tuple[IO[bytes], int]]:
    """The content, and its size if the server gives one."""
    if url.startswith(s3.SCHEME):
        with s3.open_object(url) as opened:
            yield opened
    else:
        with urllib.request.urlopen(_request(url), timeout=_TIMEOUT) as reply:
            yield reply, int(reply.headers.get("content-length") or 0)


def _request(url: str) -> urllib.request.Request:
    """urllib would take `user:password@` for part of the host, and quote it in its error."""
    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    if user:
        credential = base64.b64encode(unquote(user).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {credential}")
    return request


def _published_checksum(url: str) -> str:
    if url.startswith(s3.SCHEME):
        beside = url + ".sha256"
    else:
        parts = urlsplit(url)
        beside = parts._replace(path=parts.path + ".sha256").geturl()
    try:
        with _open(beside) as (reply, _):
            return _checksum_in(reply.read(4096).decode(errors="replace"))
    except (HTTPError, s3.Refused) as error:
        raise PackageError(
            f"{shown_url(url)} can't be checked: {shown_url(beside)} answered {error.code}. "
            "Publish that file, or add #sha256=HEX to the URL."
        ) from None


def _checksum_in(text: str) -> str:
    found = re.search(r"\b[0-9a-f]{64}\b", text.lower())
    if found is None:
        raise PackageError(f"{text[:80]!r} holds no SHA-256: that is 64 hexadecimal digits.")
    return found[0]
