"""Steady calls to an agent: over HTTP, over gRPC and from another agent."""

import contextlib
import json
import threading
import time
from typing import NamedTuple

import grpc

from tests.supervisor.agents.scene import in_background
from tests.support.supervisor import invocation, wait_until

_HANDLER_SECONDS = (0, 0.02)


class Call(NamedTuple):
    began: float
    ended: float
    status: int | str
    reply: dict


class Load:
    """Two clients for each way in. Each makes one call at a time, and never retries."""

    def __init__(self, agent, caller):
        self._agent, self._caller = agent, caller
        self._stopping = threading.Event()
        self._stack = contextlib.ExitStack()
        self.clients = {}

    def __enter__(self):
        self._stub = self._stack.enter_context(self._agent.sup.grpc())
        for way in (self._http, self._grpc, self._from_agent):
            for seconds in _HANDLER_SECONDS:
                calls = self.clients[way.__name__, seconds] = []
                self._stack.callback(in_background(self._repeat, way, seconds, calls).result, 120)
        self._stack.callback(self._stopping.set)
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def calls(self):
        return [call for calls in self.clients.values() for call in calls]

    @property
    def failures(self):
        return [call for call in self.calls if call.status != 200]

    def next_round(self):
        """Waits for each client to finish a call that it begins from now on, and returns those."""
        now = time.monotonic()
        for calls in self.clients.values():
            wait_until(lambda calls=calls: calls and calls[-1].began > now, 90)
        return [calls[-1] for calls in self.clients.values()]

    def _repeat(self, way, seconds, calls):
        while not self._stopping.wait(0.002):
            began = time.monotonic()
            status, reply = way({"seconds": seconds})
            calls.append(Call(began, time.monotonic(), status, reply))

    def _http(self, input):
        reply = self._agent.call(**input)
        return reply.status_code, reply.json()

    def _grpc(self, input):
        try:
            reply = self._stub.Invoke(invocation(self._agent.name, "who", input))
        except grpc.RpcError as error:
            status = dict(error.trailing_metadata()).get("par-status")
            return int(status) if status else error.code().name, {"error": error.details()}
        return 200, json.loads(reply.output_json)

    def _from_agent(self, input):
        reply = self._caller.result("relay", agent=self._agent.name, input=input)
        return reply["status"], reply
