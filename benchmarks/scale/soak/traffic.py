"""Each kind of call at a steady rate, with every answer checked."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from benchmarks.harness.client import NO_ANSWER, Client
from benchmarks.harness.errors import BenchmarkError, expect
from benchmarks.harness.supervisor import Supervisor, export_path
from benchmarks.harness.timing import wait_until
from benchmarks.scale.soak.agents import CHURNED, PROGRAM, STEADY

_ITEMS, _PAUSE = 5, 0.02


@dataclass(frozen=True)
class Failure:
    kind: str
    began: float
    ended: float
    needed_churned: bool
    cause: str


@dataclass
class Outcomes:
    answered: Counter[str] = field(default_factory=Counter)
    failures: list[Failure] = field(default_factory=list)


def _plain(client: Client, agent: str, label: str) -> None:
    expect(client.post(export_path(agent, "echo"), {"text": label})["text"], label, "An echo")


def _relayed(client: Client, agent: str, label: str) -> None:
    request = {"agent": STEADY if agent == CHURNED else CHURNED, "text": label}
    expect(client.post(export_path(agent, "relay"), request)["text"], label, "A relayed echo")


def _streamed(client: Client, agent: str, label: str) -> None:
    request = {"label": label, "items": _ITEMS, "pause": _PAUSE}
    items = list(client.events(export_path(agent, "ticks"), request))
    expect(items, [f"{label}:{number}" for number in range(_ITEMS)], "A stream")


def _in_background(client: Client, agent: str, label: str) -> None:
    request = {"label": label, "items": _ITEMS, "pause": _PAUSE / 4}
    run = client.post("/v1/runs", {"agent": agent, "export": "ticks", "input": request})
    client.request("GET", f"/v1/runs/{run['id']}/events")
    ended = client.get(f"/v1/runs/{run['id']}")
    wanted = ("succeeded", f"{label}:{_ITEMS - 1}", None)
    expect((ended["state"], ended["output"], ended["error"]), wanted, "A run")


def _durable(client: Client, agent: str, label: str) -> None:
    request = {"agent": agent, "export": "stepwise", "input": {"label": label}}
    path = f"/v1/runs/{client.post('/v1/runs', request)['id']}"
    wait_until(lambda: client.get(path)["finished_at"], "a durable run to end", pause=0.05)
    ended = client.get(path)
    wanted = ([f"{label}:0", f"{label}:1"], None)
    expect((ended["output"], ended["error"]), wanted, "A durable run")


# With the calls a second to each agent. Streams follow each other without a gap.
KINDS: dict[str, tuple[Callable[[Client, str, str], None], float]] = {
    "plain calls": (_plain, 100),
    "ctx.call": (_relayed, 50),
    "streams": (_streamed, 10),
    "runs": (_in_background, 10),
    "durable runs": (_durable, 5),
    "calls to a command": (_plain, 50),
}


@contextmanager
def flowing(par: Supervisor) -> Iterator[Outcomes]:
    """A connection for each kind and agent. The outcomes are whole once it has ended."""
    outcomes, stop = Outcomes(), threading.Event()
    token = par.create_token("soak", [CHURNED, STEADY, PROGRAM])

    def keep_calling(kind: str, agent: str) -> int:
        (call, rate), answered = KINDS[kind], 0
        with closing(par.client(token)) as client:
            for number in itertools.count():
                began = time.monotonic()
                try:
                    call(client, agent, f"{kind} {number}")
                    answered += 1
                except (*NO_ANSWER, BenchmarkError) as error:
                    # A durable run must outlast a kill too.
                    needed = call is not _durable and (agent == CHURNED or call is _relayed)
                    failure = Failure(kind, began, time.monotonic(), needed, repr(error))
                    outcomes.failures.append(failure)
                    client.close()
                if stop.wait(began + 1 / rate - time.monotonic()):
                    break
        return answered

    *of_probes, of_program = KINDS
    pairs = [*itertools.product(of_probes, (CHURNED, STEADY)), (of_program, PROGRAM)]
    with ThreadPoolExecutor(len(pairs)) as pool:
        callers = [(kind, pool.submit(keep_calling, kind, agent)) for kind, agent in pairs]
        try:
            yield outcomes
        finally:
            stop.set()
    for kind, caller in callers:
        outcomes.answered[kind] += caller.result()
