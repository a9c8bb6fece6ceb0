"""Answers the gateway's and the workers' messages about model requests."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from par_supervisor.agents.fleet import Fleet
from par_supervisor.features.models.accounts import Accounts, Request, check_may_use_models
from par_supervisor.features.models.gateway.messages import Holder, Identify, Refused
from par_supervisor.store.revision import Revision
from par_supervisor.workers.model_access import model_settings
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError, overloaded
from par_wire.link import Handlers
from par_wire.models.budgets import Amount
from par_wire.models.messages import Hold, Settle

_MOST_OF_A_WORKER = 4096
# These restrict, so an old worker gets the newest. It keeps the endpoints that it was told of.
_FROM_NEWEST = ("MODEL_ALLOWED", "MODEL_PRICES")


class OpenRequests:
    """The requests in flight that one process will report the end of."""

    def __init__(self, accounts: Accounts) -> None:
        self.requests: dict[str, Request] = {}
        self._accounts = accounts

    async def hold(self, request: Request) -> int | None:
        if self.requests.setdefault(request.hold.id, request) is not request:
            raise AgentError("invalid_usage", "A request with this id is in flight already.")
        try:
            return await self._accounts.hold(request)
        except AgentError:
            self.requests.pop(request.hold.id, None)
            raise

    async def settle(self, message: Settle) -> None:
        if request := self.requests.pop(message.id, None):
            self._accounts.settle(request, message.outcome, message.prompts)

    def save(self) -> list[Any]:
        return [[asdict(it.hold), it.reservation.held, it.started] for it in self.requests.values()]

    def take_up(self, saved: list[Any], revision_of: Callable[[Hold], Revision]) -> None:
        for fields, held, started in saved:
            hold = Hold.parser.validate_python(fields)
            with contextlib.suppress(AgentError):  # Its worker has ended, so it counts as spent.
                request = self.requests[hold.id] = self._accounts.request(revision_of(hold), hold)
                request.started = started
                self._accounts.take_up(request, Amount(*held))

    def abandon(self, error: str) -> None:
        while self.requests:
            self._accounts.abandon(self.requests.popitem()[1], error)


class GatewayRequests(OpenRequests):
    def __init__(self, accounts: Accounts, fleet: Fleet) -> None:
        super().__init__(accounts)
        self._fleet = fleet
        self._keys = fleet.shared.launcher.model_keys

    @property
    def handlers(self) -> Handlers:
        return {
            Identify: self._identify,
            Hold: self._hold,
            Settle: self.settle,
            Refused: self._refused,
        }

    def load(self, saved: list[Any]) -> None:
        self.take_up(saved, lambda hold: self._keys.holder(hold.key))

    async def _identify(self, message: Identify) -> Holder:
        revision = self._keys.holder(message.key)
        agent = self._fleet.get(revision.manifest.name)
        check_may_use_models(agent, revision)
        governing = agent.governing(revision)
        own, newest = (model_settings(it, self._fleet.settings) for it in (revision, governing))
        variables = own | {name: newest.get(name, "") for name in _FROM_NEWEST}
        return Holder(agent.name, variables, governing.grants.record_prompts)

    async def _hold(self, hold: Hold) -> int | None:
        return await self.hold(self._accounts.request(self._keys.holder(hold.key), hold))

    async def _refused(self, message: Refused) -> None:
        request = self._accounts.request(self._keys.holder(message.request.key), message.request)
        self._accounts.settle(request, message.outcome)


class WorkerRequests:
    """Those of `ctx.model` in workers with `model: true`, which ask the endpoints themselves."""

    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._open: dict[Worker, OpenRequests] = {}

    def save(self) -> list[Any]:
        return [[worker.spec.mark, each.save()] for worker, each in self._open.items()]

    def load(self, saved: list[Any], workers: Mapping[int, Worker]) -> None:
        for mark, requests in saved:
            self._take_up(workers[mark], requests)

    def _take_up(self, worker: Worker, saved: list[Any]) -> None:
        self._of(worker).take_up(saved, lambda _: worker.revision)

    def _of(self, worker: Worker) -> OpenRequests:
        if worker not in self._open:
            self._open[worker] = OpenRequests(self._accounts)
            worker.exited.add_done_callback(
                lambda _: self._open.pop(worker).abandon("the worker ended")
            )
        return self._open[worker]

    async def hold(self, worker: Worker, hold: Hold) -> int | None:
        if len(self._of(worker).requests) >= _MOST_OF_A_WORKER:
            raise overloaded(worker.revision.manifest.name, _MOST_OF_A_WORKER)
        return await self._open[worker].hold(self._accounts.request(worker.revision, hold))

    async def settle(self, worker: Worker, message: Settle) -> None:
        if worker in self._open:
            await self._open[worker].settle(Settle(message.id, message.outcome))
