"""The figures and their targets, and which measurement takes them on which peers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.harness.figures import Figure, Target
from benchmarks.side_by_side import history, lifecycle, serving
from benchmarks.side_by_side.bento.side import Bento
from benchmarks.side_by_side.by_hand.side import ByHand
from benchmarks.side_by_side.par import Par
from benchmarks.side_by_side.ray_serve.side import RayServe, TunedRayServe
from benchmarks.side_by_side.side import Side
from benchmarks.side_by_side.work import Effort

PEERS: dict[str, type[Side]] = {
    "by-hand": ByHand,
    "bentoml": Bento,
    "ray": RayServe,
    "ray-tuned": TunedRayServe,
}

# These take no CPU at rest, so they run together and take turns at each measurement.
TOGETHER: tuple[type[Side], ...] = (Par, ByHand)
# Ray as it comes is far slower than tuned, and is left out where it would only lengthen the run.
FASTER_PEERS = (ByHand, Bento, TunedRayServe)


@dataclass(frozen=True)
class Measurement:
    take: Callable[[Any, Effort], serving.Samples]
    peers: tuple[type[Side], ...] = tuple(PEERS.values())
    # Turns for each side in a round. A lone call's time swings with the machine's other tenants.
    repeats: int = 1


# In the order taken. Memory is first, before load has left any side with some to give back.
MEASUREMENTS = {
    "memory": Measurement(lifecycle.memory, (ByHand,)),
    "calls": Measurement(serving.small_calls),
    "history": Measurement(history.share_of_call_rate, ()),
    "latency": Measurement(serving.small_latency, repeats=3),
    "stream": Measurement(serving.stream, FASTER_PEERS),
    "large": Measurement(serving.large_calls, FASTER_PEERS),
    "rest": Measurement(serving.rest),
    "agent-call": Measurement(lifecycle.agent_call, (ByHand,), repeats=8),
    "wake": Measurement(lifecycle.wake, (ByHand,)),
    "crash": Measurement(lifecycle.crash, (ByHand,)),
    "deploy": Measurement(lifecycle.deploy, (RayServe, TunedRayServe)),
}


def empty_figures() -> dict[str, Figure]:
    def rate(key: str, title: str, unit: str, *targets: Target) -> Figure:
        return Figure(key, title, unit, targets=list(targets), better="higher")

    def cost(key: str, title: str, unit: str, *targets: Target) -> Figure:
        return Figure(key, title, unit, targets=list(targets))

    def by_hand(ratio: float) -> Target:
        return Target("at most", ratio, ByHand.label)

    rays = (RayServe.label, TunedRayServe.label)
    call_targets = [Target("at least", 3, ByHand.label)]
    call_targets += [Target("at least", 10, peer) for peer in (Bento.label, *rays)]
    token_target = Target("at least", 1.2, ByHand.label)
    deploy_targets = [Target("at most", 0.1, peer) for peer in rays]
    figures = (
        rate("calls", "Small calls, 32 connections", "calls/s", *call_targets),
        rate("history", "Call rate with history, against without", "%", Target("at least", 98)),
        cost("latency", "A small call's latency, one connection", "ms", by_hand(1)),
        rate("large-calls", "1 MB calls, 32 connections", "calls/s"),
        cost("large-latency", "A 1 MB call's latency, one connection", "ms"),
        rate("tokens", "Streamed tokens, 8 connections", "tokens/s", token_target),
        cost("first-token", "A stream's first token", "ms", by_hand(1)),
        cost("wake", "An idle agent's first answer", "ms", by_hand(0.2)),
        cost("crash", "From SIGKILL of a worker to the next answer", "ms", by_hand(0.1)),
        cost("deploy", "From deploy to first answer", "ms", *deploy_targets),
        cost("memory", "Memory (PSS) per further live agent", "MiB", by_hand(0.35)),
        cost("agent-call", "ctx.call round trip, beside a bare grpc.aio echo", "ms", by_hand(1.3)),
        cost("rest", "CPU at rest, with one agent", "% of a core"),
    )
    return {figure.key: figure for figure in figures}
