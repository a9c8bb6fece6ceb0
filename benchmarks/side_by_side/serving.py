"""Measurements of a side that is serving. Each yields (figure, sample)."""

import statistics
import time
from collections.abc import Iterator
from contextlib import suppress

from benchmarks.harness.errors import expect
from benchmarks.harness.processes import cores_used
from benchmarks.harness.wrk import Load, NoCallEnded, load
from benchmarks.side_by_side.side import ECHO_PATH, TOKENS_PATH, Side
from benchmarks.side_by_side.work import LARGE, SMALL, STREAM, TOKENS, Effort, encoded

Samples = Iterator[tuple[str, float]]
CONNECTIONS = 32
# Few, because a stream that is unfinished when wrk stops counts for nothing.
STREAMS = 8
FIRST_TOKENS = 20
LEAST_CALLS_PER_CONNECTION = 5


def small_calls(side: Side, effort: Effort) -> Samples:
    _load(side, ECHO_PATH, SMALL, CONNECTIONS, 1)  # Fills its pools, and warms its interpreter.
    yield "calls", _load(side, ECHO_PATH, SMALL, CONNECTIONS, effort.seconds).calls_per_second


def small_latency(side: Side, effort: Effort) -> Samples:
    yield "latency", _load(side, ECHO_PATH, SMALL, 1, 1).median_ms


def large_calls(side: Side, effort: Effort) -> Samples:
    yield "large-latency", _load(side, ECHO_PATH, LARGE, 1, 1).median_ms
    # Longer, so that the calls unfinished at the end are a small share.
    seconds = effort.seconds + 1
    yield "large-calls", _load(side, ECHO_PATH, LARGE, CONNECTIONS, seconds).calls_per_second


def stream(side: Side, effort: Effort) -> Samples:
    side.settle()
    yield "first-token", statistics.median(_first_token_ms(side) for _ in range(FIRST_TOKENS))
    streams = _load(side, TOKENS_PATH, STREAM, STREAMS, effort.seconds)
    yield "tokens", streams.calls_per_second * len(TOKENS)


def rest(side: Side, effort: Effort) -> Samples:
    side.settle()
    yield "rest", 100 * cores_used(side.pid, 1)


def _load(side: Side, path: str, body: object, connections: int, seconds: int) -> Load:
    """For longer if few calls end: those left unfinished would count against a slow side."""
    for longer in (1, 2, 4):
        side.settle()
        with suppress(NoCallEnded):
            taken = load(side.client, path, encoded(body), connections, seconds * longer)
            if taken.calls >= LEAST_CALLS_PER_CONNECTION * connections:
                return taken
    side.settle()
    return load(side.client, path, encoded(body), connections, seconds * 8)


def _first_token_ms(side: Side) -> float:
    began = time.perf_counter()
    events = side.client.events(TOKENS_PATH, STREAM)
    first = next(events)
    taken = time.perf_counter() - began
    expect([first, *events], TOKENS, f"{side.label}'s stream")
    return taken * 1000
