"""An echo of ten and a hundred times the size, over HTTP and gRPC."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from time import perf_counter

import grpc

from benchmarks.harness.errors import expect
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.supervisor import Supervisor, export_path
from benchmarks.harness.timing import turns
from benchmarks.scale import fleet
from benchmarks.scale.accounts import cpu_clock, peak_mib
from benchmarks.scale.plan import GROWTH, Plan, growth
from par_wire.protos.agent_pb2 import InvokeRequest, InvokeResponse

_AGENT = "large"
# The largest body fits in no cache, so it is allowed a little more than ten times as long.
_MOST_TIMES = 12
# Milliseconds for the exchange alone, and the reply's JSON.
Echo = Callable[[bytes], tuple[float, bytes | str]]


def measure(plan: Plan) -> Iterator[Figure]:
    sizes = [plan.body_bytes // GROWTH**power for power in (2, 1, 0)]
    for protocol, connect in (("HTTP", _over_http), ("gRPC", _over_grpc)):
        with Supervisor() as par, connect(par) as echo:
            status = par.deploy(fleet.probe(_AGENT, resources={"memory": "2GB"}))
            fleet.wait_until_settled(par)
            pids = par.pid, status["workers"][0]["pid"]
            peaks, times = {}, {size: list[float]() for size in sizes}
            work = {size: list[float]() for size in sizes}
            for size in sizes:  # Smallest first, since a peak never falls.
                _checked(echo, size)
                peaks[size] = [sum(map(peak_mib, pids))]
            for size in turns(sizes, plan.rounds):
                before = sum(map(cpu_clock, pids))
                times[size].append(_checked(echo, size))
                work[size].append((sum(map(cpu_clock, pids)) - before) * 1000)
        for small, large in pairwise(sizes):
            for what, title, unit, samples in (
                ("time", "an echo", "ms", times),
                ("cpu", "CPU of supervisor and worker, without the client's", "ms", work),
                ("memory", "peak RSS of supervisor and worker", "MiB", peaks),
            ):
                key = f"body-{protocol}-{what}-{_label(large)}".lower().replace(" ", "")
                sides = _label(large), _label(small)
                figure = growth(key, f"Bodies over {protocol}: {title}", unit, *sides)
                figure.samples = dict(zip(sides, (samples[large], samples[small]), strict=True))
                if what != "memory" and large == sizes[-1]:
                    figure.targets = [Target("at most", _MOST_TIMES, sides[1])]
                yield figure


def _label(size: int) -> str:
    return f"{size / 10**6:g} MB"


def _checked(echo: Echo, size: int) -> float:
    message = {"text": "x" * size, "count": 1}
    taken, reply = echo(json.dumps(message).encode())
    expect(json.loads(reply) == message, True, f"The likeness of a {_label(size)} echo")
    return taken


@contextmanager
def _over_http(par: Supervisor) -> Iterator[Echo]:
    def echo(body: bytes) -> tuple[float, bytes]:
        began = perf_counter()
        reply = par.http.request("POST", export_path(_AGENT, "echo"), body)
        return (perf_counter() - began) * 1000, reply

    yield echo


@contextmanager
def _over_grpc(par: Supervisor) -> Iterator[Echo]:
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    metadata = (("authorization", f"Bearer {par.token}"),)

    def echo(body: bytes) -> tuple[float, str]:
        request = InvokeRequest(agent=_AGENT, export="echo", input_json=body.decode())
        encoded = request.SerializeToString()
        began = perf_counter()
        reply = invoke(encoded, metadata=metadata)
        return (perf_counter() - began) * 1000, InvokeResponse.FromString(reply).output_json

    with grpc.insecure_channel(f"127.0.0.1:{par.grpc_port}", options) as channel:
        invoke: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        invoke = channel.unary_unary("/par.v1.Agent/Invoke")
        yield echo
