"""An agent whose work waits at gates, and load that notes every call that fails."""

import collections
import contextlib
import http.client
import json
import socket
import threading

import grpc
import psutil

from par_worker.sandbox.marks import living, read_mark
from tests.support import supervisor
from tests.support.supervisor import invocation, wait_until, write_agent

MAIN = """
import asyncio, os, socket
from fastapi import FastAPI, WebSocket
from par_worker import Context

app = FastAPI()

@app.websocket("/echo")
async def echo(peer: WebSocket):
    await peer.accept()
    async for text in peer.iter_text():
        await peer.send_text(text)

async def at(ctx, gate):
    with open(ctx.workspace / gate, "a") as file:
        file.write("here\\n")
    while not (ctx.workspace / f"{gate}.open").exists():
        await asyncio.sleep(0.05)

async def pid(say: str = ""):
    if say:
        print(say)
    return os.getpid()

async def relay(ctx: Context, agent: str, export: str = "pid", input: dict = {}):
    return await ctx.call(agent, export, input)

async def hold(ctx: Context, gate: str):
    try:
        await at(ctx, gate)
    except asyncio.CancelledError:
        (ctx.workspace / f"{gate}.cancelled").touch()
        raise
    if ctx.run:
        await ctx.run.emit({"passed": gate})
    return gate

async def durable(ctx: Context, gate: str):
    await ctx.run.step("wait", at, ctx, gate)
    return gate

async def pause(ctx: Context):
    await ctx.run.pause({})
    return "resumed"

async def stream(ctx: Context, gate: str):
    yield "first"
    await at(ctx, gate)
    yield "last"

async def ask(ctx: Context):
    return (await ctx.model.complete([{"role": "user", "content": "Hello"}])).text

async def tell(ctx: Context):
    async for chunk in ctx.model.stream([{"role": "user", "content": "Hello"}]):
        yield chunk.text

def reach(port: int):
    try:
        socket.create_connection(("127.0.0.1", port)).close()
    except OSError as error:
        return type(error).__name__
    return "reached"
"""
_EXPORTS = ("pid", "relay", "hold", "durable", "pause", "stream", "ask", "tell", "reach")


class Supervisor(supervisor.Supervisor):
    """Its client keeps no connection, since an old supervisor may close one just as it sends."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.http.headers["connection"] = "close"


def deploy(sup, name, **keys):
    exports = [{"name": it, "handler": f"main:{it}", "durable": it == "durable"} for it in _EXPORTS]
    manifest = {"name": name, "version": "1.0.0", "exports": exports, "app": "main:app"}
    manifest |= {"timeout": "15m", **keys}
    return sup.deploy(write_agent(sup.folder / name, json.dumps(manifest), MAIN))


def arrived(sup, agent, gate):
    wait_until((sup.workspace(agent) / gate).exists, 60, sup.output)


def open_gate(sup, agent, gate):
    (sup.workspace(agent) / f"{gate}.open").touch()


def reload(sup):
    reply = sup.http.post("/v1/reload", timeout=300)
    assert reply.status_code == 200, f"{reply.text}\n{sup.output()}"
    return reply.json()


def supervisors(sup):
    """The pids of those that the process which was started has as its children."""
    found = []
    for child in psutil.Process(sup.process.pid).children():
        with contextlib.suppress(psutil.Error):
            if child.cmdline()[2:5] == ["-m", "par_supervisor", "serve"]:
                found.append(child.pid)
    return found


def finder_of_processes(sup):
    """Lists the live processes that descend from any supervisor of this data folder."""
    identity = read_mark(sup.process.pid) >> 32
    return lambda: list(living(lambda mark: mark >> 32 == identity))


class Load:
    """Callers that never retry. Some keep their connection, and some connect for each call."""

    def __init__(self, sup, agent, callee):
        self.done, self.failures = collections.Counter(), []
        self._sup, self._agent, self._callee = sup, agent, callee
        self._over = threading.Event()
        kinds = (self._http, self._new_http, self._between_agents, self._grpc, self._new_grpc)
        self._threads = {
            it.__name__: threading.Thread(target=self._loop, args=[it]) for it in kinds
        }

    def __enter__(self):
        for thread in self._threads.values():
            thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        for thread in self._threads.values():
            thread.join()

    def goes_on(self):
        """Waits until every kind of caller has made another call."""
        before = self.done.copy()
        wait_until(
            lambda: self.failures or all(self.done[k] > before[k] for k in self._threads), 120
        )
        assert not self.failures, self._sup.output()

    def _loop(self, kind):
        try:
            with contextlib.closing(kind()) as calls:
                for _ in calls:
                    self.done[kind.__name__] += 1
                    if self._over.wait(0.02):
                        return
        except Exception as error:
            self.failures.append((kind.__name__, repr(error)))

    def _posts(self, export, input, headers):
        connection = http.client.HTTPConnection("127.0.0.1", self._sup.port, timeout=120)
        with contextlib.closing(connection):
            while True:
                path = f"/agents/{self._agent}/exports/{export}"
                connection.request("POST", path, json.dumps(input), headers)
                reply = connection.getresponse()
                body = reply.read()
                assert reply.status == 200, body
                yield

    def _http(self):
        return self._posts("pid", {}, {})

    def _new_http(self):
        return self._posts("pid", {}, {"connection": "close"})

    def _between_agents(self):
        return self._posts("relay", {"agent": self._callee}, {})

    def _channel(self):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        return grpc.insecure_channel(self._sup.grpc_target, options)

    def _invoke(self, channel):
        request = invocation(self._agent, "pid").SerializeToString()
        channel.unary_unary("/par.v1.Agent/Invoke")(request, timeout=120)

    def _grpc(self):
        with self._channel() as channel:
            while True:
                yield self._invoke(channel)

    def _new_grpc(self):
        while True:
            socket.create_connection(("127.0.0.1", self._sup.port + 10000)).close()
            with self._channel() as channel:
                self._invoke(channel)
            yield
