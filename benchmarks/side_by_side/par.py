"""PAR's side, with its default settings and a token that is not the admin's."""

import itertools
import secrets
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.harness.client import Client
from benchmarks.harness.errors import expect
from benchmarks.harness.supervisor import Supervisor, export_path, package
from benchmarks.side_by_side.side import Side, echoes, expect_refusal
from benchmarks.side_by_side.work import SMALL

HERE = Path(__file__).parent


def echo_package(name: str, more_manifest: str = "") -> bytes:
    """With code that no cache has seen."""
    manifest = (HERE / "echo/agent.yaml").read_text().replace("name: echo", f"name: {name}", 1)
    code = (HERE / "echo/echo_agent.py").read_text() + f"\nBUILD = {secrets.token_hex()!r}\n"
    return package({"agent.yaml": manifest + more_manifest, "echo_agent.py": code})


class Par(Side):
    label = "PAR"
    flags: tuple[str, ...] = ()

    def start(self) -> None:
        self._par = self.cleanup.enter_context(Supervisor(*self.flags))
        self._names = (f"echo-{number}" for number in itertools.count(1))
        self._par.deploy(echo_package("echo"))
        self.pid = self._par.pid
        self.client = self._par.client(self._par.create_token("benchmark"))

    def conditions(self) -> dict[str, str]:
        protections = self._par.protections("echo")
        return {"PAR's worker": "; ".join(f"{name}: {how}" for name, how in protections.items())}

    def check(self) -> None:
        super().check()
        with closing(self._par.client(token="")) as stranger:
            expect_refusal(stranger, SMALL, 401)

    @contextmanager
    def sleeping_agent(self) -> Iterator[Callable[[], bool]]:
        with self._further_agent("idle_timeout: 0.2s\n") as name:
            self._par.wait_for_state(name, "idle")
            self.settle()
            status = self._par.status(name)
            expect(status["workers"] + status["draining"], [], "An idle agent's workers")
            yield lambda: echoes(self.client, export_path(name, "echo"))

    @contextmanager
    def healthy_worker(self) -> Iterator[tuple[str, Callable[[], int]]]:
        """Of an agent that has never crashed, since PAR delays restarts that follow closely."""
        with self._further_agent() as name:
            yield export_path(name, "echo"), lambda: self._par.status(name)["workers"][0]["pid"]

    @contextmanager
    def new_release(self) -> Iterator[tuple[str, Callable[[], object]]]:
        name = next(self._names)
        built = echo_package(name)
        yield export_path(name, "echo"), lambda: self._par.deploy(built)
        self._par.remove(name)

    @contextmanager
    def further_agents(self, count: int) -> Iterator[tuple[list[tuple[Client, str]], list[int]]]:
        names = [next(self._names) for _ in range(count)]
        for name in names:
            self._par.deploy(echo_package(name))
        yield [(self.client, export_path(name, "echo")) for name in names], []
        for name in names:
            self._par.remove(name)

    def round_trips(self, calls: int) -> list[float]:
        self._par.deploy(package(HERE / "caller"))
        self.settle()
        order = {"message": SMALL, "calls": calls}
        taken: list[float] = self.client.post(export_path("caller", "time_calls"), order)
        self._par.remove("caller")
        return taken

    @contextmanager
    def _further_agent(self, more_manifest: str = "") -> Iterator[str]:
        name = next(self._names)
        self._par.deploy(echo_package(name, more_manifest))
        yield name
        self._par.remove(name)
