"""ipykernel, driven by jupyter_client. Both come from an environment of their own."""

import json
import os
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.harness.errors import BenchmarkError, expect
from benchmarks.harness.supervisor import REPO

ENVIRONMENT = REPO / ".venv-ipykernel"


class Jupyter:
    label = "ipykernel"

    def __init__(self, cleanup: ExitStack, folder: Path) -> None:
        if not ENVIRONMENT.exists():
            raise BenchmarkError(f"{ENVIRONMENT} is missing. `make bench-python-exec` installs it.")
        os.environ.update(IPYTHONDIR=f"{folder}/ipython", JUPYTER_DATA_DIR=str(folder))
        spec = json.loads((ENVIRONMENT / "share/jupyter/kernels/python3/kernel.json").read_text())
        spec["argv"][0] = str(ENVIRONMENT / "bin/python")
        (folder / "kernels/peer").mkdir(parents=True)
        (folder / "kernels/peer/kernel.json").write_text(json.dumps(spec))
        sys.path.append(sysconfig.get_path("purelib", "venv", {"base": str(ENVIRONMENT)}))
        self._new_manager = import_module("jupyter_client").KernelManager
        self._cleanup = cleanup
        self._kernels: list[tuple[Any, Any]] = []

    def first_result(self) -> None:
        manager = self._new_manager(kernel_name="peer")
        manager.start_kernel(stderr=subprocess.DEVNULL)
        self._cleanup.callback(manager.shutdown_kernel, now=True)
        client = manager.client()
        client.start_channels()
        self._cleanup.callback(client.stop_channels)
        self._kernels.append((manager, client))
        # Not wait_for_ready(), whose fixed pauses would flatter the comparison.
        reply = client.execute("", user_expressions={"sum": "1 + 1"}, reply=True, timeout=60)
        expect(reply["content"]["user_expressions"]["sum"]["data"], {"text/plain": "2"}, "1 + 1")

    def warm_call(self) -> None:
        messages: list[Any] = []
        self._kernels[0][1].execute_interactive("1 + 1", output_hook=messages.append, timeout=60)
        results = [each["content"]["data"] for each in messages if "data" in each["content"]]
        expect(results, [{"text/plain": "2"}], "1 + 1")

    def pids(self) -> set[int]:
        return {manager.provisioner.pid for manager, _ in self._kernels}
