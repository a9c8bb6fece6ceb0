"""Deploys many agents, each from a package of its own."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.harness.errors import expect
from benchmarks.harness.supervisor import Supervisor, package
from benchmarks.harness.timing import wait_until

SOURCE = Path(__file__).with_name("probe.py").read_text()
MESSAGE = {"text": "hello", "count": 1}
_AT_ONCE = 3


def manifest(name: str, exports: Iterable[str] = ("echo",), **keys: object) -> str:
    handlers = [{"name": export, "handler": f"main:{export}"} for export in exports]
    return json.dumps({"name": name, "version": "1", "exports": handlers, **keys})


def probe(name: str, exports: Iterable[str] = ("echo",), **keys: object) -> bytes:
    return package({"agent.yaml": manifest(name, exports, **keys), "main.py": SOURCE})


def names(count: int) -> list[str]:
    return [f"agent-{number}" for number in range(count)]


def deploy_all(par: Supervisor, packages: Iterable[bytes]) -> None:
    def deploy(built: bytes) -> None:
        with closing(par.client()) as client:
            client.post("/v1/agents", built)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(deploy, packages))


def check_echo(par: Supervisor, agent: str) -> None:
    expect(par.call(agent, "echo", MESSAGE), MESSAGE, f"The answer of {agent}")


def wait_for_all(par: Supervisor, state: str, count: int) -> None:
    def reached() -> bool:
        agents = par.http.get("/v1/agents")["agents"]
        return count == sum(agent["state"] == state and not agent["draining"] for agent in agents)

    wait_until(reached, f"{count} agents to be {state}", 600, pause=0.5)


def wait_until_settled(par: Supervisor) -> None:
    """A package is compiled and flushed after its deploy, which would disturb what comes next."""

    def settled() -> bool:
        return all((path / "settled").exists() for path in (par.data_dir / "packages").iterdir())

    wait_until(settled, "the packages to be compiled", 600, pause=0.2)
