"""A real supervisor, with authentication, metrics, limits and confinement on."""

import compileall
import functools
import json
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from apkg_tools.package.build import write_package
from benchmarks.harness.client import Client
from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.processes import Server, free_port
from benchmarks.harness.timing import wait_until

BIN = Path(sys.executable).parent
REPO = Path(__file__).parents[2]


@functools.cache
def compile_par() -> None:
    """As an installer would. A clone has no bytecode, and a confined worker can't write any."""
    for folder in ("apkg_tools", "par_wire", "par_worker", "supervisor"):
        compileall.compile_dir(REPO / folder, quiet=1)


@functools.cache
def confinement() -> str:
    """What `par-supervisor doctor` says that this kernel enforces."""
    checks = subprocess.run([BIN / "par-supervisor", "doctor"], capture_output=True, text=True)
    rows = (line.split(maxsplit=2) for line in checks.stdout.splitlines())
    return next((row[2] for row in rows if row[:1] == ["isolation"]), "unknown")


def package(source: Path | Mapping[str, str | bytes]) -> bytes:
    """Builds an agent's folder, or files given by name and content."""
    if isinstance(source, Path):
        with tempfile.TemporaryFile() as file:
            write_package(source, file)
            file.seek(0)
            return file.read()
    with tempfile.TemporaryDirectory() as folder:
        for name, content in source.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return package(Path(folder))


def export_path(agent: str, export: str) -> str:
    return f"/agents/{agent}/exports/{export}"


class Supervisor:
    """Use it in `with`. Between `stop` and `start` it keeps its ports, token and data."""

    def __init__(
        self, *flags: object, bundled: str = "none", variables: Mapping[str, str] | None = None
    ) -> None:
        compile_par()
        self.folder = Path(tempfile.mkdtemp(prefix="par-bench-"))
        self.data_dir = self.folder / "data"
        self.log = self.folder / "supervisor.log"
        self.port, self.grpc_port = free_port(), free_port()
        self.token = secrets.token_hex(16)
        self.http = self.client()
        self.url = self.http.url
        self._flags = (f"--bundled={bundled}", *flags)
        self._variables = {"PAR_ADMIN_TOKEN": self.token, **(variables or {})}
        self._server: Server | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def pid(self) -> int:
        assert self._server is not None, "the supervisor is stopped"
        return self._server.pid

    def start(self) -> None:
        """Returns when /readyz does."""
        command = (
            *(BIN / "par-supervisor", "serve", "--require-auth", f"--data-dir={self.data_dir}"),
            *(f"--port={self.port}", f"--grpc-port={self.grpc_port}", *self._flags),
        )
        self._server = Server(command, self.log, self._variables)
        self._server.wait_for(lambda: self.http.answers("/readyz"), pause=0.01)

    def stop(self) -> None:
        self.http.close()
        if self._server is not None:
            self._server.close()
            self._server = None

    def client(self, token: str | None = None, timeout: float | None = 600) -> Client:
        """A further connection, with the admin token unless another is given."""
        return Client(self.port, self.token if token is None else token, timeout)

    def create_token(self, label: str, agents: list[str] | None = None) -> str:
        return str(self.http.post("/v1/tokens", {"label": label, "agents": agents})["token"])

    def deploy(self, built: bytes) -> Any:
        return self.http.post("/v1/agents", built)

    def remove(self, agent: str) -> None:
        self.http.request("DELETE", f"/v1/agents/{agent}?purge=true")

    def configure(self, agent: str, changes: Mapping[str, str | None]) -> Any:
        return json.loads(self.http.request("PATCH", f"/v1/agents/{agent}/config", changes))

    def status(self, agent: str) -> Any:
        return self.http.get(f"/v1/agents/{agent}")

    def wait_for_state(self, agent: str, *states: str, timeout: float = 300) -> None:
        def reached() -> bool:
            status = self.status(agent)
            if status["state"] == "failed" and "failed" not in states:
                raise BenchmarkError(f"{agent} failed: {status['last_error']}")
            return status["state"] in states

        wait_until(reached, f"{agent} to be {' or '.join(states)}", timeout)

    def call(self, agent: str, export: str, request: Any = None) -> Any:
        return self.http.post(export_path(agent, export), request or {})

    def protections(self, agent: str) -> dict[str, str]:
        """What enforces a running agent's limits, and what the kernel says of its worker."""
        status = self.status(agent)
        found = {f"{name} limit": limit["enforced_by"] for name, limit in status["limits"].items()}
        kernel = Path(f"/proc/{status['workers'][0]['pid']}/status").read_text()
        found["seccomp"] = "on" if "Seccomp:\t2" in kernel else "off"
        found["isolation"] = confinement().removesuffix(".")
        found["warnings"] = " ".join(status["warnings"]) or "none"
        return found
