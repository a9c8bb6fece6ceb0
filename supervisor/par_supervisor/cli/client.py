"""How commands find the supervisor and talk to it."""

import functools
import http.client
import json
import os
import ssl
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlsplit

import click

from apkg_tools.errors import PackageError
from par_supervisor.cli.output import harmless
from par_supervisor.data_folder import DataFolder
from par_supervisor.settings import default_data_dir, is_loopback
from par_worker.errors import AgentError
from par_worker.http.events import EventReader


class Client:
    def __init__(self, url: str | None, data_dir: Path) -> None:
        local = _local_endpoint(data_dir)
        if url is None and not local:
            raise click.ClickException(
                f"No supervisor is running on {data_dir}. Start one with `par-supervisor serve`, "
                "or name another with --data-dir or --url."
            )
        self.url = (url or local["url"]).rstrip("/")
        try:
            self._parts = urlsplit(self.url)
            usable = self._parts.scheme in ("http", "https") and self._parts.port != 0
        except ValueError:
            usable = False
        if not (usable and self._parts.hostname and self._parts.path.isascii()):
            raise click.UsageError(f"--url must look like http://127.0.0.1:8000, not {url!r}.")
        # The data folder's token goes to the data folder's supervisor and nowhere else.
        is_local = bool(local) and (
            self.url == local["url"]
            or (
                is_loopback(self._parts.hostname)
                and self._parts.port == urlsplit(local["url"]).port
            )
        )
        self._certificate = local["certificate"] if is_local else None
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

    def open(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] | None = None,
        headers: dict[str, str] | None = None,
    ) -> http.client.HTTPResponse:
        """The reply to a request that succeeded; otherwise the supervisor's error is raised."""
        token = {"authorization": f"Bearer {self._token}"} if self._token else {}
        connection = self._connection()
        try:
            connection.request(method, self._parts.path + path, body, (headers or {}) | token)
            reply = connection.getresponse()
        except (OSError, http.client.HTTPException) as error:
            raise click.ClickException(
                f"No answer from the supervisor at {self.url}: {error}. "
                "Check that `par-supervisor serve` is running there."
            ) from None
        if reply.status == 401 and not self._token:
            raise click.ClickException(f"{self.url} needs a token. Put one in PAR_TOKEN.")
        if 300 <= reply.status < 400:
            moved = harmless(reply.headers.get("location", "another address"))
            raise click.ClickException(f"{self.url} redirects to {moved}. Check --url.")
        if reply.status >= 400:
            raise AgentError.from_json(reply.read(), reply.status)
        return reply

    def _connection(self) -> http.client.HTTPConnection:
        host, port = self._parts.hostname or "", self._parts.port
        if self._parts.scheme == "http":
            return http.client.HTTPConnection(host, port, blocksize=2**20)
        context = ssl.create_default_context(cafile=self._certificate)
        if self._certificate:  # Trust that very certificate, whatever name it is for.
            context.check_hostname = False
            context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        return http.client.HTTPSConnection(host, port, context=context, blocksize=2**20)


def _local_endpoint(data_dir: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(DataFolder(data_dir).endpoint.read_text()))
    except (OSError, ValueError):
        return {}


def segment(text: str) -> str:
    if not text:
        raise click.UsageError("A name is empty. Is it a shell variable that isn't set?")
    return quote(text, safe="", errors="surrogateescape")


def stream_items(reply: http.client.HTTPResponse) -> Iterator[Any]:
    events = EventReader()
    while chunk := reply.read1():
        yield from map(json.loads, events.feed(chunk))
    if not events.done:
        raise events.error or http.client.IncompleteRead(b"")


url_option = click.option(
    "--url", envvar="PAR_URL", help="The supervisor's address; or set PAR_URL."
)
data_dir_option = click.option(
    "--data-dir",
    envvar="PAR_DATA_DIR",
    type=click.Path(path_type=Path, readable=False),
    default=default_data_dir,
    help="A local supervisor's data folder; or set PAR_DATA_DIR.",
)


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a Client as its first argument, and turn failures into exit status 1."""

    @url_option
    @data_dir_option
    @functools.wraps(command)
    def run(url: str | None, data_dir: Path, **arguments: Any) -> None:
        try:
            command(Client(url, data_dir), **arguments)
        except (AgentError, PackageError) as error:
            raise click.ClickException(harmless(str(error))) from None
        except BrokenPipeError:
            raise  # Click ends quietly on it.
        except (http.client.HTTPException, ConnectionError):
            raise click.ClickException(
                "The supervisor's answer was cut off. See its log."
            ) from None
        except OSError as error:
            raise click.ClickException(f"{error.filename}: {error.strerror}.") from None

    return run
