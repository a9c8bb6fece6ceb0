"""`par-worker serve`."""

import json
import socket
import subprocess

import grpc
import httpx
import pytest

from par_wire.protos.agent_pb2_grpc import AgentStub
from tests.support.supervisor import BIN, PortBlock, clean_environment, invocation, write_agent

MANIFEST = """
    name: alone
    version: 1.0.0
    exports: [{name: about, handler: "main:about"}, {name: ask, handler: "main:ask"}]
    environment: {LEVEL: "${LEVEL:-info}"}
    modes: {par: {where: par}, standalone: {where: here}}
"""
MAIN = """
    import os, pathlib

    def about():
        names = ("PAR_MODE", "PAR_HTTP_PORT", "AGENT_NAME", "AGENT_MODE", "LEVEL")
        return [*map(os.environ.get, names), pathlib.Path(os.environ["CONFIG_PATH"]).read_text()]

    async def ask(ctx):
        await ctx.call("other", "x")
"""


@pytest.fixture
def port():
    ports = PortBlock()
    yield ports.first
    ports.close()


def serve(folder, port):
    command = [BIN / "par-worker", "serve", folder, "--port", str(port)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, env=clean_environment(), text=True, **pipes)


def test_it_serves_both_protocols_and_ends_on_sigterm(tmp_path, port):
    with serve(write_agent(tmp_path, MANIFEST, MAIN), port) as worker:
        try:
            assert f"http://127.0.0.1:{port}" in worker.stdout.readline()
            expected = ["standalone", str(port), "alone", "service", "info", "where: here\n"]
            exports = f"http://127.0.0.1:{port}/exports"
            assert httpx.post(f"{exports}/about", timeout=60).json() == expected
            with grpc.insecure_channel(f"127.0.0.1:{port + 10000}") as channel:
                assert (
                    json.loads(AgentStub(channel).Invoke(invocation("", "about")).output_json)
                    == expected
                )
            assert "par-supervisor serve" in httpx.post(f"{exports}/ask", timeout=60).text
        finally:
            worker.terminate()
        assert worker.wait(30) == 0


def test_a_taken_port_and_an_import_error_are_explained(tmp_path, port):
    with (
        socket.create_server(("127.0.0.1", port)),
        serve(write_agent(tmp_path, MANIFEST, MAIN), port) as worker,
    ):
        assert "Choose another port" in worker.stdout.read() and worker.wait() == 1
    with serve(write_agent(tmp_path, MANIFEST, "import absent"), port) as worker:
        output = worker.stdout.read()
    assert 'main.py", line 1' in output and "`dependencies`" in output and "importlib" not in output
