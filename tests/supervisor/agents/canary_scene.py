"""Deploys `canary_agent`, and calls it once by each route."""

import contextlib
import sys
import tempfile
import uuid
from pathlib import Path

import grpc
import yaml
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.supervisor.agents.scene import Probe
from tests.supervisor.agents.surfaces import MCP_HEADERS
from tests.support import runs
from tests.support.supervisor import invocation, package_bytes, wait_until, write_agent

SOURCE = Path(__file__).with_name("canary_agent.py").read_text()
EXPORTS = ("who", "held", "items", "variable", "relay", "attempts", "outside", "approval")
PROGRAM = """
import http.server, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = b'"%s"' % open("VERSION", "rb").read()
        self.send_response(int(os.environ.get("FAULT", 200)))
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


class Subject(Probe):
    def write(self, version="1", program=False, names=EXPORTS, **manifest):
        if program:
            exports = [{"name": "who", "path": "/who"}]
            serves = {"command": [Path(sys.executable).name, "program.py"], "exports": exports}
        else:
            exports = [
                {"name": name, "handler": f"main:{name}", "durable": name == "approval"}
                for name in names
            ]
            serves = {"exports": exports, "app": "main:app", "grpc": "main:register"}
            serves["subscriptions"] = [{"topic": self.name, "export": "who"}]
        text = yaml.safe_dump({"name": self.name, "version": version, **serves, **manifest})
        files = {"VERSION": version, "program.py": PROGRAM}
        return write_agent(tempfile.mkdtemp(dir=self.sup.folder), text, SOURCE, files)

    def try_canary(self, version="2", percent=50, overrides=(), **manifest):
        package = package_bytes(self.write(version, **manifest))
        query = {"canary": percent, "set": list(overrides)}
        return self.sup.http.post("/v1/agents", params=query, content=package, timeout=300)

    def canary(self, *arguments, **manifest):
        reply = self.try_canary(*arguments, **manifest)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def on_each_version(self, export, **input):
        """The results of an export that gives its version first, by version."""
        found = {}

        def has_both():
            version, *rest = self.result(export, **input)
            found[version] = rest
            return len(found) == 2

        wait_until(has_both)
        return found

    def versions(self):
        return sorted(worker["version"] for worker in self.status["workers"])

    def until_dropped(self):
        """Waits for PAR's verdict to be stored, which its audit event is with. Returns why."""
        wait_until(lambda: self.events()[0]["action"] in ("canary.drop", "rollback"))
        return self.status["last_error"]

    def events(self):
        return self.sup.http.get("/v1/audit", params={"agent": self.name}).json()["events"]


def export(agent, _caller):
    agent.call()


def stream(agent, _caller):
    agent.call("items")


def own_route(agent, _caller):
    agent.sup.http.get(f"/agents/{agent.name}/who")


def websocket(agent, _caller):
    url = f"ws://127.0.0.1:{agent.sup.port}/agents/{agent.name}/socket"
    with connect(url, proxy=None) as connection, contextlib.suppress(ConnectionClosed):
        list(connection)


def public_grpc(agent, _caller):
    with agent.sup.grpc() as stub, contextlib.suppress(grpc.RpcError):
        stub.Invoke(invocation(agent.name, "who"))


def own_grpc(agent, _caller):
    with (
        grpc.insecure_channel(agent.sup.grpc_target) as channel,
        contextlib.suppress(grpc.RpcError),
    ):
        channel.unary_unary("/demo.Own/Who")(b"", metadata=[("par-agent", agent.name)])


def ctx_call(agent, caller):
    caller.result("relay", agent=agent.name)


def mcp(agent, _caller):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "who"}}
    agent.sup.http.post(f"/agents/{agent.name}/mcp", json=request, headers=MCP_HEADERS)


def a2a(agent, _caller):
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"data": {}}]}
    params = {"message": message | {"metadata": {"export": "who"}}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    reply = agent.sup.http.post(
        f"/agents/{agent.name}/a2a", json=request, headers={"a2a-version": "1.0"}
    )
    assert "result" in reply.json(), reply.text


def run(agent, _caller):
    runs.reaches(agent.sup, runs.start(agent.sup, agent.name, "who"), *runs.ENDED)


def topic(agent, _caller):
    (delivery,) = agent.sup.http.post(f"/v1/topics/{agent.name}", json={}).json()["runs"]
    runs.reaches(agent.sup, delivery["id"], *runs.ENDED)


ROUTES = (
    export,
    stream,
    own_route,
    websocket,
    public_grpc,
    own_grpc,
    ctx_call,
    mcp,
    a2a,
    run,
    topic,
)
