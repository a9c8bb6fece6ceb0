"""supervisord + nginx + uvicorn/FastAPI, on the same Python and libraries as PAR."""

import compileall
import json
import re
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.harness.client import Client
from benchmarks.harness.processes import free_port, program
from benchmarks.harness.supervisor import REPO
from benchmarks.harness.timing import wait_until
from benchmarks.side_by_side.side import ECHO_PATH, Side, echoes, installed, pinned
from benchmarks.side_by_side.work import SMALL

HERE = Path(__file__).parent
DIRECT_PATH = "/exports/echo"
UVICORN = (
    *(sys.executable, "-m", "uvicorn", f"{__package__}.app:app", "--no-access-log"),
    *("--loop=uvloop", "--http=httptools", "--ws=none", "--timeout-keep-alive=75"),
)


def module(name: str) -> tuple[str, ...]:
    return sys.executable, "-m", f"{__package__}.{name}"


class ByHand(Side):
    label = "By hand"

    def start(self) -> None:
        compileall.compile_dir(HERE, quiet=1)
        port = free_port()
        values = {"FOLDER": self.folder, "PORT": port, "NGINX": program("nginx")}
        values["UVICORN"] = " ".join(UVICORN)
        for source in HERE.glob("*.conf"):
            text = re.sub(r"@(\w+)@", lambda name: str(values[name[1]]), source.read_text())
            (self.folder / source.name).write_text(text)
        self.folder.chmod(0o755)  # nginx's workers drop root, and must reach the socket.
        supervisord = installed("supervisord", "supervisord")
        server = self.launch("output", supervisord, "-c", self.folder / "supervisord.conf")
        self.pid, self.client = server.pid, Client(port)
        server.wait_for(lambda: echoes(self.client))

    def conditions(self) -> dict[str, str]:
        banner = subprocess.run([program("nginx"), "-v"], capture_output=True, text=True).stderr
        nginx = banner.strip().rpartition("/")[2]
        return {self.label: f"{pinned(HERE / 'pins.txt', 'supervisor')}, nginx {nginx}"}

    @contextmanager
    def sleeping_agent(self) -> Iterator[Callable[[], bool]]:
        """The socket listens already, as with socket activation, so no time goes to polling."""
        with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener:
            client = stack.enter_context(closing(Client(listener.getsockname()[1])))

            def start_and_ask() -> bool:
                command = (*module("with_grpc"), listener.fileno())
                stack.callback(self.launch("with-grpc", *command, passing=listener).close)
                return echoes(client, DIRECT_PATH)

            self.settle()
            yield start_and_ask

    @contextmanager
    def healthy_worker(self) -> Iterator[tuple[str, Callable[[], int]]]:
        """Once supervisord counts it as running, since it delays the restart of one that isn't."""
        log = self.folder / "supervisord.log"

        def since_last_spawn() -> str:
            return log.read_text().rpartition("spawned: 'echo' with pid ")[2]

        wait_until(lambda: "echo entered RUNNING" in since_last_spawn(), "uvicorn to be RUNNING")
        yield ECHO_PATH, lambda: int(since_last_spawn().split()[0])

    @contextmanager
    def further_agents(self, count: int) -> Iterator[tuple[list[tuple[Client, str]], list[int]]]:
        with ExitStack() as stack:
            clients, pids = [], []
            for _ in range(count):
                port = free_port()
                server = self.launch("further", *UVICORN, f"--port={port}")
                stack.callback(server.close)
                clients.append(stack.enter_context(closing(Client(port))))
                pids.append(server.pid)
                server.wait_for(partial(echoes, clients[-1], DIRECT_PATH))
            yield [(client, DIRECT_PATH) for client in clients], pids

    def round_trips(self, calls: int) -> list[float]:
        """Over a Unix socket and on uvloop, as between PAR's workers."""
        path = self.folder / "bare.sock"
        path.unlink(missing_ok=True)
        with closing(self.launch("grpc", *module("bare_grpc"), "serve", f"unix:{path}")) as server:
            server.wait_for(path.exists)
            command = [*module("bare_grpc"), "call", f"unix:{path}", json.dumps(SMALL), str(calls)]
            taken: list[float] = json.loads(subprocess.check_output(command, cwd=REPO))
        return taken
