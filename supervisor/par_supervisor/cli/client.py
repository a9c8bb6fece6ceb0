"""How commands talk to the supervisor."""

import contextlib
import http.client
import json
import os
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlsplit

import click

from par_supervisor.cli.output import harmless
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.settings import is_loopback, is_web_url
from par_wire.errors import AgentError
from par_wire.http.events import EventReader


class Client:
    def __init__(self, url: str | None, data_dir: Path) -> None:
        try:
            local = dict(json.loads(DataFolder(data_dir).endpoint.read_text()))
        except (OSError, ValueError):
            local = {}
        if url is None and not local:
            raise click.ClickException(_why_none_is_found(data_dir))
        self.url = (url or local["url"]).rstrip("/")
        if not (is_web_url(self.url) and urlsplit(self.url).path.isascii()):
            raise click.UsageError(f"--url must look like http://127.0.0.1:8000, not {url!r}.")
        self._parts = urlsplit(self.url)
        # The data folder's token goes to the data folder's supervisor and nowhere else.
        port = self._parts.port
        is_local = bool(local) and (
            self.url == local["url"]
            or (is_loopback(self._parts.hostname or "") and port == urlsplit(local["url"]).port)
        )
        self._certificate = local["certificate"] if is_local else None
        self._served = local.get("served") if is_local else None
        self._token = (
            os.environ.get("PAR_TOKEN")
            or (local["token"] if is_local else os.environ.get("PAR_ADMIN_TOKEN", ""))
        ).strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise click.UsageError("PAR_TOKEN must hold the token alone, on one line.")

    def json(self, method: str, path: str, body: Any = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        with self.open(method, path, data, {"content-type": "application/json"}) as reply:
            try:
                return json.load(reply)
            except ValueError:
                message = f"The answer from {self.url} is not a supervisor's. Check --url."
                raise click.ClickException(message) from None

    def agent_names(self) -> list[str]:
        return [agent["name"] for agent in self.json("GET", "/v1/agents")["agents"]]

    def call(
        self, agent: str, export: str, body: bytes, headers: dict[str, str] | None = None
    ) -> http.client.HTTPResponse:
        path = f"/agents/{segment(agent)}/exports/{segment(export)}"
        return self.open("POST", path, body, {"content-type": "application/json"} | (headers or {}))

    def open(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] | Iterator[bytes] | None = None,
        headers: dict[str, str] | None = None,
    ) -> http.client.HTTPResponse:
        """The reply to a request that succeeded; otherwise the supervisor's error is raised."""
        token = {"authorization": f"Bearer {self._token}"} if self._token else {}
        # With `close`, the reply owns the socket, and closes it when it has been read.
        headers = {"connection": "close", **(headers or {}), **token}
        connection = self._connection()
        try:
            connection.connect()
            # A refusal can come before the body is sent, and is then still there to read.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, self._parts.path + path, body, headers)
            reply = connection.getresponse()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise click.ClickException(
                f"No answer from the supervisor at {self.url}: {_why_no_answer(error)}"
            ) from None
        if 300 <= reply.status < 400:
            moved = harmless(reply.headers.get("location", "another address"))
            raise click.ClickException(f"{self.url} redirects to {moved}. Check --url.")
        if reply.status >= 400:
            raise self._refusal(AgentError.from_json(reply.read(), reply.status))
        return reply

    def _refusal(self, error: AgentError) -> Exception:
        """Reword a refused token for a shell, as the supervisor's words are for HTTP clients."""
        if error.status == 401 and not self._token:
            return click.ClickException(f"{self.url} needs a token. Put one in PAR_TOKEN.")
        if error.code == "unauthenticated" and os.environ.get("PAR_TOKEN"):
            return click.ClickException(
                f"The token in PAR_TOKEN is unknown to {self.url}, expired or revoked. Put another "
                "there, or unset it to use the data folder's own."
            )
        return error

    def _connection(self) -> http.client.HTTPConnection:
        host, port = self._parts.hostname or "", self._parts.port
        if self._parts.scheme == "http":
            return http.client.HTTPConnection(host, port, blocksize=2**20)
        context = ssl.create_default_context(cafile=self._certificate, cadata=self._served)
        if self._certificate:  # Trust that very certificate, whatever name it is for.
            context.check_hostname = False
            context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        return http.client.HTTPSConnection(host, port, context=context, blocksize=2**20)


def _why_none_is_found(data_dir: Path) -> str:
    if os.path.isdir(data_dir) and not os.access(data_dir, os.X_OK):
        return (
            f"The data folder {data_dir} is closed to this user. Run the command as its owner, "
            "or give --url and put a token in PAR_TOKEN."
        )
    return (
        f"No supervisor is running on {data_dir}. Start one with `par-supervisor serve`, "
        "or name another with --data-dir or --url."
    )


def _why_no_answer(error: OSError | http.client.HTTPException) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"{error.verify_message}. To trust its certificate, name it in SSL_CERT_FILE."
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}). If it serves with no --tls-cert, use http://."
    if not isinstance(error, OSError):
        return "what listens there does not speak HTTP. Give the HTTP port, not the gRPC one."
    return f"{error.strerror or error}. Check that `par-supervisor serve` is running there."


def segment(text: str) -> str:
    """A name, quoted as one segment of a URL's path."""
    if not text:
        raise click.UsageError("A name is empty. Is it a shell variable that isn't set?")
    return quote(text, safe="", errors="surrogateescape")


def is_stream(reply: http.client.HTTPResponse) -> bool:
    return reply.headers.get_content_type() == "text/event-stream"


def stream_items(reply: http.client.HTTPResponse) -> Iterator[Any]:
    events = EventReader()
    while chunk := reply.read1():
        yield from map(json.loads, events.feed(chunk))
    if not events.done:
        raise events.error or http.client.IncompleteRead(b"")
