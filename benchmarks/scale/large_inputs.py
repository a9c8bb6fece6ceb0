"""Large inputs of small objects: what they cost the supervisor, and a neighbour's calls."""

import contextlib
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event
from time import perf_counter

import psutil

from benchmarks.harness.client import Client
from benchmarks.harness.errors import expect
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.supervisor import Supervisor, export_path
from benchmarks.harness.timing import wait_until
from benchmarks.scale import fleet
from benchmarks.scale.accounts import peak_mib
from benchmarks.scale.plan import Plan

_AGENT, _NEIGHBOUR, _EXPORT = "sink", "neighbour", "ignore"
_ROW = b'{"id":12345,"ok":true},'
_PAUSE = 0.002
_TARGETS = {
    "memory": ("growth of the supervisor's peak RSS", "bodies", [Target("at most", 4)]),
    "call": ("a neighbour's slowest call", "ms", [Target("at most", 50)]),
    "busy": ("the most CPU time that the loop took during one such call", "ms", []),
    "helper": ("the helper process's peak RSS", "MiB", []),
    "time": ("until the agent has answered", "s", []),
}


def measure(plan: Plan) -> Iterator[Figure]:
    for name, (wrap, send) in _ROUTES.items():
        for size in plan.large_inputs:
            label = f"{size / 10**6:g} MB"
            for what, sample in _measure_one(wrap, send, size).items():
                title, unit, targets = _TARGETS[what]
                key = f"large-{name}-{what}-{label}".lower().replace(" ", "")
                yield Figure(key, f"{label} to {name}: {title}", unit, {label: [sample]}, targets)


def _measure_one(
    wrap: Callable[[bytes], bytes], send: Callable[[Client, bytes], None], size: int
) -> dict[str, float]:
    """On a new supervisor, since a peak never falls."""
    row_size = len(wrap(_ROW * 2)) - len(wrap(_ROW))
    body = wrap(b'{"rows":[%s{}]}' % (_ROW * (size // row_size)))
    with Supervisor() as par, contextlib.closing(par.client()) as client:
        subscriptions = [{"topic": "rows", "export": _EXPORT}]
        limits = {"resources": {"memory": "4GB"}, "timeout": "5m"}
        par.deploy(fleet.probe(_AGENT, [_EXPORT], subscriptions=subscriptions, **limits))
        par.deploy(fleet.probe(_NEIGHBOUR))
        fleet.wait_until_settled(par)
        send(client, wrap(b'{"rows":[]}'))  # The first request imports the protocol's SDK.
        before, over = psutil.Process(par.pid).memory_info().rss / 2**20, Event()
        with ThreadPoolExecutor(1) as pool:
            calls, began = pool.submit(_call_neighbour, par, over), perf_counter()
            try:
                send(client, body)
            finally:
                over.set()
            taken = perf_counter() - began
            slowest, busiest = calls.result()
        children = psutil.Process(par.pid).children()
        helpers = [c.pid for c in children if "par_supervisor.bodies.helper" in c.cmdline()]
        return {
            "memory": (peak_mib(par.pid) - before) * 2**20 / size,
            "call": slowest * 1000,
            "busy": busiest * 1000,
            "helper": sum(map(peak_mib, helpers)),
            "time": taken,
        }


def _call_neighbour(par: Supervisor, over: Event) -> tuple[float, float]:
    """The slowest call, and the most CPU time of the supervisor's main thread from call to call."""

    def loop_time() -> float:
        with open(f"/proc/{par.pid}/task/{par.pid}/schedstat") as file:
            return int(file.read().split()[0]) / 1e9

    slowest, busiest, used = 0.0, 0.0, loop_time()
    while not over.wait(_PAUSE):
        began = perf_counter()
        reply = par.http.post(export_path(_NEIGHBOUR, "echo"), fleet.MESSAGE)
        slowest = max(slowest, perf_counter() - began)
        expect(reply, fleet.MESSAGE, "The neighbour's answer")
        earlier, used = used, loop_time()
        busiest = max(busiest, used - earlier)
    return slowest, busiest


def _until_it_succeeds(client: Client, run_id: str) -> None:
    def ended() -> bool:
        return client.get(f"/v1/runs/{run_id}")["state"] not in ("queued", "running")

    wait_until(ended, "the run to end", 300, pause=0.1)
    run = client.get(f"/v1/runs/{run_id}")
    expect((run["error"], run["output"]), (None, "ignored"), "The run's error and output")


def _to_runs(client: Client, body: bytes) -> None:
    client.headers["Idempotency-Key"] = str(len(body))
    _until_it_succeeds(client, client.post("/v1/runs", body)["id"])


def _to_topic(client: Client, body: bytes) -> None:
    _until_it_succeeds(client, client.post("/v1/topics/rows", body)["runs"][0]["id"])


def _to_mcp(client: Client, body: bytes) -> None:
    client.headers["Accept"] = "application/json, text/event-stream"
    reply = client.request("POST", f"/agents/{_AGENT}/mcp", body)
    result = json.loads(reply.partition(b"data:")[2] or reply)["result"]
    expect(result["structuredContent"], {"result": "ignored"}, "The tool's result")


def _to_a2a(client: Client, body: bytes) -> None:
    client.headers["A2A-Version"] = "1.0"
    task = client.post(f"/agents/{_AGENT}/a2a/message:send", body)["task"]
    expect(task["artifacts"][0]["parts"], [{"text": "ignored"}], "The task's result")


def _inside(envelope: object, input: bytes) -> bytes:
    return json.dumps(envelope).encode().replace(b'"INPUT"', input)


def _as_a2a_message(input: bytes) -> bytes:
    """As text, since a data part holds at most 100,000 values."""
    part = {"text": input.decode(), "mediaType": "application/json"}
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [part]}
    return json.dumps({"message": message}).encode()


_CALL = {"name": _EXPORT, "arguments": "INPUT"}
_ROUTES: dict[str, tuple[Callable[[bytes], bytes], Callable[[Client, bytes], None]]] = {
    "runs": (partial(_inside, {"agent": _AGENT, "export": _EXPORT, "input": "INPUT"}), _to_runs),
    "MCP": (
        partial(_inside, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": _CALL}),
        _to_mcp,
    ),
    "A2A": (_as_a2a_message, _to_a2a),
    "a topic": (lambda input: input, _to_topic),
}
