"""Deploys the talker agent, and calls it on each surface with a real client."""

import contextlib
import itertools
import json
import socket
import tempfile
from pathlib import Path

import grpc
import httpx
import yaml
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.supervisor.agents.scene import Probe, in_background
from tests.support.supervisor import invocation, read_events, wait_until, write_agent

TALKER = Path(__file__).with_name("talker.py").read_text()
EXPORTS = ("version", "wait", "stream", "convert", "stubborn", "block", "relay", "abandon")
MCP_HEADERS = {"accept": "application/json, text/event-stream"}
# How a reply ends that had begun, and has no place for an error.
CUT = "cut"

_labels = itertools.count(1)


class Talker(Probe):
    def write(self, version="1", self_serving=False, **manifest):
        exports = [{"name": name, "handler": f"main:{name}"} for name in EXPORTS]
        serves = {"exports": exports, "app": "main:app", "grpc": "main:register"}
        if self_serving:
            export = {"name": "size", "handler": "http", "path": "/size"}
            serves = {"entrypoint": "main:serve", "exports": [export]}
        text = yaml.safe_dump({"name": self.name, "version": version, **serves, **manifest})
        return write_agent(tempfile.mkdtemp(dir=self.sup.folder), text, TALKER)

    def has(self, event, label):
        return (self.workspace / f"{event}-{label}").exists()

    def await_event(self, event, label):
        wait_until(lambda: self.has(event, label), message=lambda: f"{label} has not {event}")

    def begin(self, surface, *arguments):
        """A call in flight. Its future gives the code that it ends with, and has its `label`."""
        label = f"{surface.__name__}-{next(_labels)}"
        ending = in_background(surface, self, label, *arguments)
        wait_until(lambda: self.has("began", label) or ending.done())
        assert not ending.done(), ending.result()
        ending.label = label
        return ending

    def channel(self):
        options = [("grpc.use_local_subchannel_pool", 1)]
        return grpc.insecure_channel(self.sup.grpc_target, options)

    def websocket(self, label, **options):
        url = f"ws://127.0.0.1:{self.sup.port}/agents/{self.name}/socket?label={label}"
        return connect(url, proxy=None, compression=None, ping_interval=None, **options)


def _code(reply):
    return reply.json()["error"]["code"] if reply.text.startswith('{"error"') else reply.text


def _grpc_code(failure):
    trailer = dict(failure.trailing_metadata() or ()).get("par-error-bin")
    return json.loads(trailer)["error"]["code"] if trailer else failure.details()


def export(agent, label):
    return _code(agent.call("wait", label=label))


def export_that_converts(agent, label):
    return _code(agent.call("convert", label=label))


def export_stream(agent, label):
    *_, (_, data) = read_events(agent.call("stream", label=label).text.split("\n"))
    return data["error"]["code"]


def route(agent, label, path="wait"):
    return _code(agent.sup.http.post(f"/agents/{agent.name}/{path}?label={label}"))


def route_that_swallows(agent, label):
    return route(agent, label, "swallow")


def route_stream(agent, label):
    try:
        return route(agent, label, "stream")
    except httpx.RemoteProtocolError:
        return CUT


def websocket(agent, label):
    with agent.websocket(label) as connection:
        with contextlib.suppress(ConnectionClosed):
            for _ in connection:
                pass
        code, reason = connection.close_code, connection.close_reason
    assert code == (1011 if reason in ("worker_died", "") else 1012), (code, reason)
    return reason


def public_grpc(agent, label, name="wait"):
    with agent.sup.grpc() as stub:
        request = invocation(agent.name, name, {"label": label})
        try:
            list(stub.Stream(request)) if name == "stream" else stub.Invoke(request)
        except grpc.RpcError as failure:
            return _grpc_code(failure)


def public_grpc_stream(agent, label):
    return public_grpc(agent, label, "stream")


def own_grpc(agent, label, method="Wait"):
    with agent.channel() as channel:
        call = channel.unary_stream(f"/demo.Own/{method}")
        try:
            list(call(label.encode(), metadata=[("par-agent", agent.name)]))
        except grpc.RpcError as failure:
            return _grpc_code(failure)


def own_grpc_stream(agent, label):
    return own_grpc(agent, label, "Stream")


def tool_call(name, label):
    params = {"name": name, "arguments": {"label": label}, "_meta": {"progressToken": 1}}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def mcp(agent, label):
    path = f"/agents/{agent.name}/mcp"
    text = agent.sup.http.post(path, json=tool_call("wait", label), headers=MCP_HEADERS).text
    codes = ("worker_died", "worker_hung", "replaced", "stopped")
    return next((code for code in codes if code in text), text)


def ctx_call(agent, label, caller, name="wait"):
    reply = caller.call("relay", agent=agent.name, export=name, label=label)
    return reply.json()["code"] if reply.is_success else _code(reply)


def ctx_stream(agent, label, caller):
    return ctx_call(agent, label, caller, "stream")


def raw_request(sup, path, body=b"", length=None, headers=""):
    """A socket that has sent this much, and that reads only when the test does."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**15)
    client.settimeout(30)
    client.connect(("127.0.0.1", sup.port))
    head = (
        f"POST {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {sup.token}\r\n"
        f"content-type: application/json\r\naccept: {MCP_HEADERS['accept']}\r\n{headers}"
        f"content-length: {length or len(body)}\r\n\r\n"
    )
    client.sendall(head.encode() + body)
    return client
