"""`bentoml serve`, which is in production mode unless told otherwise."""

from pathlib import Path

from benchmarks.harness.client import Client
from benchmarks.harness.processes import free_port
from benchmarks.side_by_side.side import Side, echoes, installed, pinned, require_loopback_only


class Bento(Side):
    label = "BentoML"

    def start(self) -> None:
        require_loopback_only()
        port = free_port()
        server = self.launch(
            "bentoml",
            *(installed("bentoml", "bentoml"), "serve", f"{__package__}.service:Echo"),
            *("--host=127.0.0.1", f"--port={port}"),
            BENTOML_DO_NOT_TRACK="true",
            BENTOML_HOME=str(self.folder / "bentoml"),
        )
        self.pid, self.client = server.pid, Client(port)
        server.wait_for(lambda: echoes(self.client))

    def conditions(self) -> dict[str, str]:
        pins = Path(__file__).with_name("pins.txt")
        return {self.label: pinned(pins, "bentoml", "uvicorn", "uvloop", "httptools")}
