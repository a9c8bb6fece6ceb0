import os
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRANSFORMERS = Path(__file__).parents[2] / ".venv-model/bin/transformers"
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1", "DO_NOT_TRACK": "1"}
START_SECONDS = 240


@pytest.fixture(scope="session")
def model_env(tmp_path_factory):
    """The MODEL_* variables of a running `transformers serve`."""
    assert TRANSFORMERS.exists(), "Run these tests with `make test-model`."
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = tmp_path_factory.mktemp("transformers") / "serve.log"
    command = [TRANSFORMERS, "serve", MODEL, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--device", "cpu", "--dtype", "float32", "--default-seed", "0"]
    # With a thread per core, torch slows many times over once anything else runs.
    environment = {**os.environ, **QUIET, "OMP_NUM_THREADS": "1"}
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(f"http://127.0.0.1:{port}/health"):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.5)
            yield {"MODEL_ENDPOINTS": f"http://127.0.0.1:{port}/v1", "MODEL_NAME": MODEL}
        finally:
            server.kill()


def _answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False
