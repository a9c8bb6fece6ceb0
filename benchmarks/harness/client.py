"""A small HTTP client on one kept-alive connection, cheap enough not to hide the server."""

import http.client
import json
import select
from collections.abc import Iterator
from typing import Any

from benchmarks.harness.errors import BenchmarkError


class Refused(BenchmarkError):
    def __init__(self, request: str, status: int, body: bytes) -> None:
        super().__init__(f"{request} was answered with {status}: {body[:2000]!r}")
        self.status, self.body = status, body


# What a server that is down or starting can cause.
NO_ANSWER = (OSError, http.client.HTTPException, Refused)


class Client:
    """For one thread. A body is sent as it is if it is bytes, and otherwise as JSON."""

    def __init__(self, port: int, token: str = "", timeout: float | None = 120) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self.headers = {"Content-Type": "application/json"}
        if token:
            self.headers["Authorization"] = f"Bearer {token}"
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)

    def open(self, method: str, path: str, body: Any = None) -> http.client.HTTPResponse:
        """A successful reply, unread. Raises Refused for any other."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        self._drop_if_closed_by_server()
        try:
            self._connection.request(method, path, body, self.headers)
            reply = self._connection.getresponse()
        except BaseException:
            self.close()
            raise
        if reply.status >= 300:
            raise Refused(f"{method} {path}", reply.status, reply.read())
        return reply

    def request(self, method: str, path: str, body: Any = None) -> bytes:
        return self.open(method, path, body).read()

    def get(self, path: str) -> Any:
        return json.loads(self.request("GET", path))

    def post(self, path: str, body: Any = None) -> Any:
        return json.loads(self.request("POST", path, body))

    def events(self, path: str, body: Any = None) -> Iterator[Any]:
        """The items of a stream of server-sent events, each as it arrives."""
        event = b""
        for line in self.open("POST", path, body):
            if line.startswith(b"event:"):
                event = line[6:].strip()
            elif line.startswith(b"data:"):
                if event == b"error":
                    raise BenchmarkError(f"The stream from {path} failed: {line!r}")
                if not event:
                    yield json.loads(line[5:])
                event = b""

    def answers(self, path: str) -> bool:
        try:
            self.request("GET", path)
        except NO_ANSWER:
            return False
        return True

    def close(self) -> None:
        self._connection.close()

    def _drop_if_closed_by_server(self) -> None:
        if self._connection.sock is not None:
            watcher = select.poll()
            watcher.register(self._connection.sock, select.POLLIN)
            if watcher.poll(0):
                self.close()
