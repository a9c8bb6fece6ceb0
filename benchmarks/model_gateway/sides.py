"""The three ways to the model server: directly, through PAR's gateway, and through LiteLLM."""

import json
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from benchmarks.harness.client import Client
from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.processes import Server, free_port, tree
from benchmarks.harness.supervisor import REPO, Supervisor, package
from benchmarks.model_gateway.upstream import MODEL, WORDS

LITELLM = REPO / ".venv-litellm"
PATH = "/v1/chat/completions"
_PROMPT = ("The quick brown fox jumps over the lazy dog. " * 1200)[:50_000]
_ASKED = {"model": MODEL, "messages": [{"role": "user", "content": _PROMPT}]}
BODIES = {stream: json.dumps({**_ASKED, "stream": stream}).encode() for stream in (False, True)}
_MANIFEST = """\
name: {name}
version: "1"
exports: [{{name: variables, handler: "main:variables"}}, {{name: echo, handler: "main:echo"}}]
"""
_MAIN = """\
import os

def variables():
    return dict(os.environ)

async def echo():
    return "echo"
"""
# Every request is held against these, and none comes near them.
_METERED = "model: gateway\nbudget: {tokens_per_day: 1000000000000, cost_per_day: 100000000}\n"
_LITELLM_KEY = "sk-benchmark-0123456789abcdef"
_OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "DO_NOT_TRACK": "1",
    "LITELLM_LOG": "ERROR",
    "LITELLM_MODE": "PRODUCTION",
}


@dataclass
class Side:
    name: str
    port: int
    key: str
    processes: list[psutil.Process]

    def client(self) -> Client:
        return Client(self.port, self.key)


def ask(client: Client, stream: bool) -> None:
    reply = client.request("POST", PATH, BODIES[stream])
    if WORDS[-1].encode() not in reply or (b"[DONE]" in reply) != stream:
        raise BenchmarkError(f"{client.url} gave a wrong reply: {reply[:500]!r}")


def direct(stack: ExitStack, folder: Path) -> Side:
    port = free_port()
    command = (sys.executable, "-m", "benchmarks.model_gateway.upstream", port)
    server = Server(command, folder / "upstream.log", cwd=REPO)
    stack.callback(server.close)
    server.wait_for(lambda: Client(port).answers("/"))
    return Side("Direct", port, "none", [])


def par(stack: ExitStack, upstream: Side) -> tuple[Side, Supervisor]:
    variables = {
        "MODEL_ENDPOINTS": f"http://127.0.0.1:{upstream.port}/v1",
        "MODEL_NAME": MODEL,
        "MODEL_API_KEYS": "the-upstream-servers-key",
        "MODEL_PRICES": f"{MODEL}=0.15/0.60",
    }
    supervisor = stack.enter_context(Supervisor(variables=variables))
    for name, more in {"asker": _METERED, "neighbour": ""}.items():
        manifest = _MANIFEST.format(name=name) + more
        supervisor.deploy(package({"agent.yaml": manifest, "main.py": _MAIN}))
    given, before = supervisor.call("asker", "variables"), tree(supervisor.pid)
    side = Side("PAR", urlsplit(given["OPENAI_BASE_URL"]).port or 0, given["OPENAI_API_KEY"], [])
    ask(side.client(), stream=False)  # This starts the gateway.
    side.processes = [each for each in tree(supervisor.pid) if each not in before]
    return side, supervisor


def litellm(stack: ExitStack, folder: Path, upstream: Side) -> Side:
    if not (LITELLM / ".ready").exists():
        raise BenchmarkError("LiteLLM is not installed. Run: make bench-gateway")
    url, port = f"http://127.0.0.1:{upstream.port}/v1", free_port()
    target = {"model": f"openai/{MODEL}", "api_base": url, "api_key": "the-upstream-servers-key"}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": target}],
        "general_settings": {"master_key": _LITELLM_KEY},
        "litellm_settings": {"telemetry": False},
    }
    (file := folder / "litellm.yaml").write_text(json.dumps(config))
    command = (LITELLM / "bin/litellm", "--config", file, "--host", "127.0.0.1", "--port", port)
    server = Server(command, folder / "litellm.log", _OFFLINE)
    stack.callback(server.close)
    server.wait_for(lambda: Client(port).answers("/health/liveliness"), pause=0.2)
    return Side("LiteLLM", port, _LITELLM_KEY, tree(server.pid))
