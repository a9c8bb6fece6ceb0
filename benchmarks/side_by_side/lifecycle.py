"""Measurements of agents starting, dying, taking memory and calling each other."""

import os
import signal
import statistics
import time
from collections.abc import Callable
from functools import partial

from benchmarks.harness.errors import expect
from benchmarks.harness.processes import pss_mib, tree
from benchmarks.harness.timing import wait_until
from benchmarks.side_by_side.by_hand.side import ByHand
from benchmarks.side_by_side.par import Par
from benchmarks.side_by_side.ray_serve.side import RayServe
from benchmarks.side_by_side.serving import Samples
from benchmarks.side_by_side.side import Side, echoes
from benchmarks.side_by_side.work import Effort

# Between calls to a side that refuses them while it starts. PAR holds a call instead.
RETRY_PAUSE = 0.01
# A fork copies the pages that it writes to, so an agent that has served is larger than a new one.
CALLS_PER_AGENT = 200


def wake(side: Par | ByHand, effort: Effort) -> Samples:
    for _ in range(effort.events):
        with side.sleeping_agent() as ask:
            began = time.perf_counter()
            expect(ask(), True, f"Whether {side.label} answered the first call")
            yield "wake", (time.perf_counter() - began) * 1000


def crash(side: Par | ByHand, effort: Effort) -> Samples:
    for _ in range(effort.events):
        with side.healthy_worker() as (path, worker_pid):
            expect(echoes(side.client, path), True, "Whether the worker answered before the kill")
            victim = worker_pid()
            taken = _ms_to_answer(side, path, partial(os.kill, victim, signal.SIGKILL))
            expect(worker_pid() != victim, True, "Whether a new worker gave the answer")
            yield "crash", taken


def deploy(side: Par | RayServe, effort: Effort) -> Samples:
    for _ in range(effort.events):
        with side.new_release() as (path, deploy_it):
            expect(echoes(side.client, path), False, "Whether it answered before the deploy")
            yield "deploy", _ms_to_answer(side, path, deploy_it)


def memory(side: Par | ByHand, effort: Effort) -> Samples:
    side.settle()
    before = pss_mib(tree(side.pid))
    with side.further_agents(effort.agents) as (agents, pids_outside_tree):
        for client, path in agents * CALLS_PER_AGENT:
            expect(echoes(client, path), True, f"Whether {path} answered")
        side.settle()
        after = sum(pss_mib(tree(pid)) for pid in (side.pid, *pids_outside_tree))
    yield "memory", (after - before) / effort.agents


def agent_call(side: Par | ByHand, effort: Effort) -> Samples:
    warm_up = effort.calls // 10
    yield "agent-call", statistics.median(side.round_trips(warm_up + effort.calls)[warm_up:])


def _ms_to_answer(side: Side, path: str, cause: Callable[[], object]) -> float:
    side.settle()
    began = time.perf_counter()
    cause()
    wait_until(lambda: echoes(side.client, path), f"an answer from {path}", pause=RETRY_PAUSE)
    return (time.perf_counter() - began) * 1000
