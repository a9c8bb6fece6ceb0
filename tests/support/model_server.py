"""A model server on loopback that follows a script, in OpenAI's or Anthropic's wire formats.

    with ScriptedModel("Hello", Fail(429, retry_after=0), Say('{"a', cut_off=True)) as model:
        ...  # give the agent model.env, or model.anthropic_env
        assert "Hi" in model.requests[0].text

Each request takes the next step: a str (the reply's text), a dict or list (sent as JSON text), a
Say, a Fail, a Raw, or a function from the ModelRequest to one of those. After the last step comes
`default`, or else a 400.

The path chooses the format: /chat/completions, /responses, /embeddings (any Say gives vectors) or
/messages. GET /models lists `name` and takes no step. `counted` has each reply's (input, output).
"""

import json
import socket
import threading
import time
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import model_formats


@dataclass
class Say:
    text: str = ""
    tool_calls: list = field(default_factory=list)  # (name, arguments as a dict or raw text)
    cut_off: bool = False  # ended by the token limit
    broken: bool = False  # the connection drops before the reply ends
    usage: tuple | None = None  # (input, output); by default a token is four characters
    delay: float = 0
    after_event: object = None  # called with each event of a stream, once that is sent
    cached: tuple = (0, 0)  # of the input, how much was (read from, written to) the prompt cache
    total: int | None = None  # total_tokens, for a server that counts reasoning only there


@dataclass
class Fail:
    status: int = 500
    message: str = "scripted failure"
    retry_after: float | str | None = None
    code: str | None = None
    param: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    body: str
    content_type: str = "application/json"
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class ModelRequest:
    path: str
    headers: dict  # names in lower case
    body: dict
    received_at: float
    connection: socket.socket = field(repr=False, compare=False)

    @property
    def sender_has_left(self):
        """Read it in a step, before the request is answered."""
        try:
            return not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return isinstance(error, ConnectionError)

    @property
    def is_anthropic(self):
        return self.wire is model_formats.Anthropic

    @property
    def wire(self):
        last = self.path.partition("?")[0].rpartition("/")[2]
        return model_formats.BY_PATH.get(last, model_formats.OpenAI)

    @property
    def messages(self):
        return self.body["messages" if "messages" in self.body else "input"]

    @property
    def max_tokens(self):
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        return next((self.body[name] for name in names if self.body.get(name)), None)

    @property
    def text(self):
        """All the text of the prompt, in any format."""
        system = self.body.get("system") or self.body.get("instructions")
        return "\n".join(_texts([system, self.messages]))


def _texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        yield from _texts([value.get("content"), value.get("text"), value.get("output")])


@contextmanager
def unanswered():
    """A step whose request stays open until the block ends, and then fails."""
    over = threading.Event()
    try:
        yield lambda request: over.wait() and Fail(400, "nobody was meant to wait for this")
    finally:
        over.set()


class ScriptedModel:
    def __init__(self, *steps, default=None, name="scripted", honour_max_tokens=False, tls=None):
        self.name = name
        self.honour_max_tokens = honour_max_tokens
        self.script(*steps, default=default)
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/v1"
        self.anthropic_url = f"{self.url}/messages"
        self.responses_url = f"{self.url}/responses"
        self.env = {"MODEL_ENDPOINTS": self.url, "MODEL_NAME": name}
        self.anthropic_env = {**self.env, "MODEL_ENDPOINTS": self.anthropic_url}
        self.responses_env = {**self.env, "MODEL_ENDPOINTS": self.responses_url}
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def script(self, *steps, default=None):
        """Replaces the script and forgets the requests so far."""
        self.steps = deque(steps)
        self.default = default
        self.requests = []
        self.listings = []
        self.counted = []

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            step = self.steps.popleft() if self.steps else self.default
        if callable(step):
            step = step(request)
        if step is None:
            return Fail(400, "the script has no step left")
        if isinstance(step, dict | list):
            step = json.dumps(step)
        if isinstance(step, str):
            step = Say(step)
        if not isinstance(step, Say):
            return step
        self._closing.wait(step.delay)
        limit = request.max_tokens
        if self.honour_max_tokens and limit and len(step.text) > 4 * limit:
            step = replace(step, text=step.text[: 4 * limit], cut_off=True)
        written = step.text + "".join(json.dumps(call) for call in step.tool_calls)
        counted = (max(len(request.text) // 4, 1), max(len(written) // 4, 1))
        usage = step.usage or counted
        if request.wire is model_formats.Embeddings:
            usage = (usage[0], 0)
        self.counted.append(usage)
        return replace(step, usage=usage)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # the client left, as some tests intend

    def _request(self, body):
        headers = {name.lower(): value for name, value in self.headers.items()}
        return ModelRequest(self.path, headers, body, time.monotonic(), self.connection)

    def do_GET(self):
        request, model = self._request({}), self.server.model
        if not self.path.partition("?")[0].endswith("/models"):
            return self._send(Raw("{}", status=404))
        model.listings.append(request)
        is_anthropic = "anthropic-version" in request.headers
        wire = model_formats.Anthropic if is_anthropic else model_formats.OpenAI
        return self._send(Raw(json.dumps(wire.models([model.name]))))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = self._request(body)
        wire = request.wire
        step = self.server.model.answer(request)
        if isinstance(step, Fail):
            waiting = {} if step.retry_after is None else {"Retry-After": step.retry_after}
            headers = {**waiting, **step.headers}
            self._send(Raw(json.dumps(wire.error(step)), status=step.status, headers=headers))
        elif isinstance(step, Raw):
            self._send(step)
        elif body.get("stream"):
            self._stream(wire.events(step, body), step.broken, step.after_event)
        else:
            self._send(Raw(json.dumps(wire.reply(step, body))), step.broken)

    def _send(self, raw, broken=False):
        content = raw.body.encode()
        length = {"Content-Length": len(content)}
        self._start(raw.status, {"Content-Type": raw.content_type, **length, **raw.headers})
        self.wfile.write(content[: len(content) // 2] if broken else content)
        self.close_connection = broken

    def _stream(self, events, broken, after_event):
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events:
            data = event.encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            if after_event:
                after_event(event)
        if not broken:
            self.wfile.write(b"0\r\n\r\n")
        self.close_connection = broken

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
