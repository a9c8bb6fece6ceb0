"""Two agents to observe, and a stand-in for an OpenTelemetry collector on loopback."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.support.supervisor import wait_until, write_agent

FRONT = """
name: front
version: 1.0.0
model: true
calls: [back]
app: main:app
grpc: main:register
exports:
  - {name: echo, handler: "main:echo"}
  - {name: fail, handler: "main:fail"}
  - {name: items, handler: "main:items"}
  - {name: relay, handler: "main:relay"}
  - {name: relay_items, handler: "main:relay_items"}
  - {name: think, handler: "main:think"}
  - {name: chatter, handler: "main:chatter"}
  - {name: wait, handler: "main:wait"}
  - {name: inside, handler: "main:inside"}
  - {name: announce, handler: "main:announce"}
"""
FRONT_CODE = """
import asyncio, logging, os, sys, time
import grpc
from fastapi import FastAPI, Request
from par_worker import AgentError, Context, current_context

app = FastAPI()
print("loading")

@app.get("/things/{thing}")
async def thing(thing: str, request: Request):
    await current_context().call("back", "work")
    return request.headers.getlist("traceparent")

def register(server):
    async def find(request, call):
        if not request:
            raise AgentError("missing", "Nothing was asked for.", 404)
        await current_context().call("back", "work")
        return request
    methods = {"Find": grpc.unary_unary_rpc_method_handler(find)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("own.Things", methods)])

async def echo(n: int = 0):
    return n

async def fail():
    raise ValueError("it broke")

async def items(broken: bool = False):
    yield 1
    if broken:
        raise ValueError("it broke")

async def relay(ctx: Context, broken: bool = False):
    return await ctx.call("back", "work", {"broken": broken})

async def relay_items(ctx: Context):
    return [item async for item in ctx.stream("back", "items")]

def think(ctx: Context):
    ctx.sync.call("back", "work")
    return ctx.sync.model.complete([{"role": "user", "content": "private prompt"}]).text

def chatter(text: str):
    for _ in range(20):
        print("printed", text)
        time.sleep(0.001)
    logging.getLogger("mine").warning("logged %s", text)

async def wait(seconds: float):
    await asyncio.sleep(seconds)

async def announce(ctx: Context):
    return await ctx.publish("news")

def inside():
    modules = [name for name in sys.modules if name.startswith("opentelemetry.sdk")]
    return {"modules": modules, "variables": [v for v in os.environ if v.startswith("OTEL_")]}
"""
BACK = """
name: back
version: 1.0.0
network: false
subscriptions: [{topic: news, export: work}]
exports:
  - {name: work, handler: "main:work", internal: true}
  - {name: items, handler: "main:items", internal: true}
"""
BACK_CODE = """
async def work(broken: bool = False):
    print("working")
    if broken:
        raise ValueError("private cause")
    return "done"

async def items():
    yield 1
"""


def write_observed_agents(folder):
    write_agent(folder / "front", FRONT, FRONT_CODE)
    write_agent(folder / "back", BACK, BACK_CODE)
    return folder


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    failed: bool
    start: int
    end: int
    attributes: dict
    resource: dict


def _plain(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


class TraceCollector(trace_service_pb2_grpc.TraceServiceServicer):
    """Takes OTLP over HTTP at `url`, and over gRPC at `grpc_url`."""

    def __enter__(self):
        self.spans, self.headers = [], {}
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.collector = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        self._grpc = grpc.server(ThreadPoolExecutor(1))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._grpc)
        self.grpc_url = f"http://127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"
        self._grpc.start()
        return self

    def __exit__(self, *_):
        self._grpc.stop(0)
        self._http.shutdown()
        self._http.server_close()

    def Export(self, request, context):
        self.spans += [
            Span(
                *(span.name, span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
                span.status.code == span.status.STATUS_CODE_ERROR,
                *(span.start_time_unix_nano, span.end_time_unix_nano),
                *(_plain(span.attributes), _plain(source.resource.attributes)),
            )
            for source in request.resource_spans
            for scope in source.scope_spans
            for span in scope.spans
        ]
        return trace_service_pb2.ExportTraceServiceResponse()

    def of_request(self, request_id):
        found = [s for s in self.spans if s.attributes["par.request_id"] == request_id]
        return sorted(found, key=lambda span: span.start)

    def wait_for(self, request_id, count):
        """The request's spans, in the order in which they began."""
        wait_until(lambda: len(self.of_request(request_id)) >= count, message=lambda: self.spans)
        return self.of_request(request_id)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v1/traces":
            self.server.collector.headers = self.headers
            request = trace_service_pb2.ExportTraceServiceRequest.FromString(body)
            self.server.collector.Export(request, None)
        self.send_response(200 if self.path == "/v1/traces" else 404)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
