"""The agents as PAR runs them, and as the peer does."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchmarks.harness.client import Client
from benchmarks.harness.errors import expect
from benchmarks.harness.processes import Server
from benchmarks.harness.supervisor import BIN, REPO, Supervisor, package
from benchmarks.scale.fleet import manifest

HERE = Path(__file__).parent
TITLES = {"langgraph": "LangGraph", "pydantic_ai": "Pydantic AI", "pandas": "pandas"}
_LIBRARIES = {
    "langgraph": ("langgraph", "langchain-openai"),
    "pydantic_ai": ("pydantic-ai-slim", "openai", "tiktoken"),
    "pandas": ("pandas",),
}
_KEY = {"OPENAI_API_KEY": "never-sent"}


def supervisor() -> Supervisor:
    """It installs from uv's cache, which the peer's installation has filled."""
    cache = subprocess.check_output([BIN / "uv", "cache", "dir"], text=True).strip()
    variables = {"UV_CACHE_DIR": cache, "UV_OFFLINE": "1", **_KEY}
    return Supervisor("--pass-env=OPENAI_API_KEY", variables=variables)


def agent_package(framework: str, name: str, **keys: object) -> bytes:
    pins = (HERE / "pins.txt").read_text().split()
    wanted = [pin for pin in pins if pin.partition("==")[0] in _LIBRARIES[framework]]
    text = manifest(name, ["answer"], dependencies=wanted, secrets=list(_KEY), **keys)
    return package({"agent.yaml": text, "main.py": (HERE / f"with_{framework}.py").read_text()})


def check_answer(client: Client, path: str) -> None:
    expect(client.post(path, {"text": "hello"}), "HELLO", f"The answer of {path}")


@contextmanager
def by_hand(framework: str, log: Path) -> Iterator[tuple[Client, int]]:
    """A client and the pid of a new process. Its socket listens already, so nothing polls."""
    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener:
        python, descriptor = REPO / ".venv-frameworks/bin/python", listener.fileno()
        command = (python, "-m", "benchmarks.frameworks.by_hand", framework, descriptor)
        server = stack.enter_context(closing(Server(command, log, _KEY, REPO, [descriptor])))
        yield stack.enter_context(closing(Client(listener.getsockname()[1]))), server.pid
