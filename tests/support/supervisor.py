"""Runs a real `par-supervisor serve` for tests."""

import contextlib
import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from pathlib import Path

import grpc
import httpx

from apkg_tools.package.build import write_package
from par_wire.protos import agent_pb2, agent_pb2_grpc

REPO = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
EXAMPLES = REPO / "examples"
# Below the ephemeral range, with their gRPC twins 10000 above.
_FIRST_PORT, _LAST_PORT, _BLOCK = 11000, 20900, 100
# A build parses Python, and before 3.11.8 `ast.parse` can fail in two threads at once.
_BUILDING = threading.Lock()
# Past its limit on idle connections, httpx may close one that it has just given to another thread.
_KEEP_ALL = httpx.Limits(max_connections=100, max_keepalive_connections=100)


def wait_until(condition, timeout=30, message=None):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, message() if message else "the condition never held"
        time.sleep(0.02)
    return value


def write_agent(folder, manifest, main=None, files=None):
    everything = {"agent.yaml": manifest, **({"main.py": main} if main else {}), **(files or {})}
    for name, text in everything.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
    return Path(folder)


def package_bytes(source):
    if not Path(source).is_dir():
        return Path(source).read_bytes()
    with _BUILDING, tempfile.TemporaryFile() as file:
        write_package(Path(source), file)
        file.seek(0)
        return file.read()


def read_events(lines):
    """Yields (event, data) for each server-sent event; `event` is None for an item."""
    event = None
    for line in lines:
        if line.startswith("event: "):
            event = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield event, json.loads(line.removeprefix("data: "))
            event = None


class PortBlock:
    """A hundred ports that no other test process is using."""

    def __init__(self):
        for self.first in range(_FIRST_PORT, _LAST_PORT, _BLOCK):
            path = Path(tempfile.gettempdir(), f"par-test-ports-{os.getuid()}-{self.first}")
            self._lock = path.open("w")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for port in (self.first, self.first + 10000):
                    socket.create_server(("127.0.0.1", port)).close()
                return
            except OSError:
                self._lock.close()
        raise RuntimeError("no free block of ports")

    def close(self):
        self._lock.close()


def clean_environment():
    """Without the settings and keys of whoever runs the tests."""
    private = ("PAR_", "MODEL_", "MCP_", "OPENAI_", "ANTHROPIC_", "PYTHONDONTWRITEBYTECODE")
    variables = {k: v for k, v in os.environ.items() if not k.startswith(private)}
    return {
        "UV_CACHE_DIR": str(Path(tempfile.gettempdir(), f"par-test-uv-{os.getuid()}")),
        "PAR_NO_CODE_SNAPSHOT": "1",  # It costs a second for each new data folder.
        **variables,
    }


class Supervisor:
    """`command` replaces `par-supervisor`, and `popen` goes to subprocess.Popen (such as user=)."""

    def __init__(self, folder, *flags, env=None, bundled="none", command=None, popen=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data_dir = self.folder / "data"
        self.flags = [str(flag) for flag in flags]
        self.bundled = bundled
        self.command = command or [str(BIN / "par-supervisor")]
        self.env = clean_environment() | {"PAR_DATA_DIR": str(self.data_dir)} | (env or {})
        self.env["PYTHONFAULTHANDLER"] = "1"
        self._popen = popen or {}
        self._ports = PortBlock()
        self.port = self._ports.first
        self.url = f"{'https' if '--tls-cert' in self.flags else 'http'}://127.0.0.1:{self.port}"
        self.grpc_target = f"127.0.0.1:{self.port + 10000}"
        self.process = None
        self.http = httpx.Client(
            base_url=self.url, timeout=120, limits=_KEEP_ALL, verify=False, trust_env=False
        )

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self.http.close()
            self._ports.close()

    def launch(self):
        """Starts the process without waiting for it."""
        ports = ["--port", str(self.port), "--worker-port-base", str(self.port + 1)]
        with open(self.folder / "supervisor.log", "a") as log:
            self.process = subprocess.Popen(
                [*self.command, "serve", *ports, "--bundled", self.bundled, *self.flags],
                env=self.env,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                **self._popen,
            )

    def start(self):
        self.launch()
        wait_until(self._is_ready, 120, self.output)
        self.token = (
            self.env.get("PAR_ADMIN_TOKEN") or (self.data_dir / "admin-token").read_text().strip()
        )
        self.http.headers["authorization"] = f"Bearer {self.token}"
        for name in self.bundled.split(",") if self.bundled not in ("none", "all") else ():
            status = self.wait_for_state(name, "running", "idle", "failed", "stopped", timeout=300)
            assert status["state"] != "failed", status["last_error"]

    def _is_ready(self):
        assert self.process.poll() is None, self.output()
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/readyz").status_code == 200

    def stop(self, number=signal.SIGTERM):
        """Returns its exit status."""
        if self.process is None:
            return None
        self.process.send_signal(number)
        try:
            return self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.send_signal(signal.SIGABRT)  # It then prints its threads' stacks.
            self.process.wait(60)
            raise AssertionError(f"The supervisor did not stop.\n{self.output()}") from None

    def restart(self, number=signal.SIGTERM):
        self.stop(number)
        self.start()

    def output(self):
        return (self.folder / "supervisor.log").read_text()

    def cli(self, *arguments, input=None, env=None, cwd=None):
        return subprocess.run(
            [BIN / "par-supervisor", *map(str, arguments)],
            env=self.env | (env or {}),
            input=input,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def try_deploy(self, source):
        return self.http.post("/v1/agents", content=package_bytes(source), timeout=300)

    def deploy(self, source):
        return _succeeded(self.try_deploy(source))

    def status(self, name):
        return _succeeded(self.http.get(f"/v1/agents/{name}"))

    def wait_for_state(self, name, *states, timeout=30):
        def reached():
            status = self.status(name)
            return status if status["state"] in states else None

        return wait_until(reached, timeout, lambda: self.status(name))

    def act(self, name, action):
        return _succeeded(self.http.post(f"/v1/agents/{name}/{action}"))

    def configure(self, name, changes):
        return _succeeded(self.http.patch(f"/v1/agents/{name}/config", json=changes))

    def logs(self, name):
        return self.http.get(f"/v1/agents/{name}/logs", params={"lines": 10000}).text

    def create_token(self, label, agents=None):
        wanted = {"label": label, "agents": agents}
        return _succeeded(self.http.post("/v1/tokens", json=wanted))["token"]

    def workspace(self, name):
        return self.data_dir / "workspaces" / name

    def call(self, agent, export, input=None, token=None):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        return self.http.post(
            f"/agents/{agent}/exports/{export}", json=input or {}, headers=headers
        )

    def result(self, agent, export, input=None, token=None):
        return _succeeded(self.call(agent, export, input, token))

    def stream(self, agent, export, input=None, token=None):
        """The items of a stream that ended well."""
        reply = self.call(agent, export, input, token)
        assert reply.status_code == 200, reply.text
        *items, (last, data) = read_events(reply.text.split("\n"))
        assert last == "done", data
        return [item for _, item in items]

    @contextlib.contextmanager
    def grpc(self):
        """A stub of par.v1.Agent on the public port."""
        options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(self.grpc_target, options) as channel:
            yield agent_pb2_grpc.AgentStub(channel)


def invocation(agent, export, input=None):
    return agent_pb2.InvokeRequest(agent=agent, export=export, input_json=json.dumps(input or {}))


def _succeeded(reply):
    assert reply.is_success, f"{reply.status_code} {reply.text}"
    return reply.json()
