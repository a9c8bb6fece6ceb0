"""Books each model request to its agent, its call or run, and its principal."""

import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from apkg_tools.manifest import Budget
from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.core.meters import METERS
from par_supervisor.features.models.records import ModelCall
from par_supervisor.features.models.saving import Saver
from par_supervisor.features.models.spans import export_span
from par_supervisor.features.runs.model import RunUsage
from par_supervisor.features.runs.service import Runs
from par_supervisor.store.revision import Revision
from par_wire.errors import AgentError
from par_wire.models.budgets import Account, Amount, SharedBudget
from par_wire.models.ledger import Reservation
from par_wire.models.messages import Hold, Origin, Outcome, Spent
from par_wire.tickets import own_principal

_MOST_ACCOUNTS = 100_000
_SHORTEST_MEMORY = 3600.0


@dataclass
class Request:
    agent: ManagedAgent
    revision: Revision
    hold: Hold
    origin: Origin | None
    run: Any  # The row of the run that it is made for, by that run's agent or by a callee.
    reservation: Reservation
    payers: list[Any]  # The rows of the runs above it whose budgets include their callees.
    started: float = field(default_factory=time.time)


def check_may_use_models(agent: ManagedAgent, revision: Revision) -> None:
    """An old worker is held to the agent's newest manifest."""
    if agent.removed:
        raise AgentError("model_not_allowed", f"{agent.name} was removed.", 403)
    if revision.manifest.model and not agent.governing(revision).manifest.model:
        fix = f"Run: par-supervisor config set {agent.name} model=gateway"
        raise AgentError("model_not_allowed", f"{agent.name} may not use models. {fix}", 403)


def _may_act_for(agent: ManagedAgent, principal: str) -> bool:
    return principal in agent.rights.callers or principal == own_principal(agent.name)


def _version_of_run(agent: ManagedAgent, run: Any) -> Revision:
    canary = agent.canary
    on_canary = canary and canary.manifest.version == run["version"]
    return agent.governing(canary if canary and on_canary else agent.revision)


class Accounts:
    def __init__(self, fleet: Fleet, runs: Runs, saver: Saver) -> None:
        self._fleet = fleet
        self._runs = runs
        self._saver = saver
        # Of the calls and runs with a budget, each with when it may be forgotten. Oldest first.
        self._accounts: OrderedDict[tuple[str, str], tuple[Account, float]] = OrderedDict()

    def request(self, revision: Revision, hold: Hold) -> Request:
        agent, origin = self._fleet.get(revision.manifest.name), Origin.in_key(hold.key)
        if origin and not _may_act_for(agent, origin.principal):
            origin = None
        run = self._run_of(agent, origin) if origin else None
        own_run = run if origin and origin.is_run else None
        account = (
            self._account(agent, agent.governing(revision), origin.call, own_run)
            if origin
            else Account()
        )
        reservation = Reservation(agent.name, account, hold.ask, origin.principal if origin else "")
        payers = []
        for row in self._runs.queries.lineage(run):
            payer = self._fleet.agents.get(row["agent"])
            if row is own_run or payer is None:
                continue
            paying = _version_of_run(payer, row)
            if (budget := paying.manifest.budget).include_callees:
                shared = SharedBudget(payer.name, budget, self._account(payer, paying, "", row))
                reservation.shared.append(shared)
                payers.append(row)
        return Request(agent, revision, hold, origin, run, reservation, payers)

    async def hold(self, request: Request) -> int | None:
        def budget() -> Budget:
            check_may_use_models(request.agent, request.revision)
            return request.agent.governing(request.revision).manifest.budget

        try:
            return await self._fleet.ledger.hold(request.reservation, budget)
        except AgentError as refusal:
            self.settle(request, Outcome(refusal.status, error=refusal.message))
            raise
        finally:
            self._saver.note_change()

    def take_up(self, request: Request, held: Amount) -> None:
        self._fleet.ledger.take_up(request.reservation, held)

    def save(self) -> list[Any]:
        return [[name, account.spent, until] for name, (account, until) in self._accounts.items()]

    def load(self, saved: list[Any]) -> None:
        for name, spent, until in saved:
            self._accounts[tuple(name)] = Account(Amount(*spent)), until

    def abandon(self, request: Request, error: str) -> None:
        """For a request whose end nobody will report. Its prompt is charged, if it was sent."""
        ask, spent = request.hold.ask, Spent()
        if request.reservation.held.tokens:
            spent = Spent(ask.prompt, cost=ask.prompt * ask.price[0] / 1e6 if ask.price else None)
        self.settle(request, Outcome(502, spent, spent.tokens > 0, error), abandon=True)

    def settle(
        self, request: Request, outcome: Outcome, prompts: bytes = b"", *, abandon: bool = False
    ) -> None:
        agent, hold, origin, run = request.agent, request.hold, request.origin, request.run
        if not request.reservation.is_open or self._fleet.agents.get(agent.name) is not agent:
            return
        self._fleet.ledger.settle(request.reservation, outcome.spent, abandon=abandon)
        if run and origin and outcome.spent.tokens:
            usage = RunUsage(**vars(outcome.spent))
            for seq in {row["seq"] for row in (run, *request.payers)}:
                self._runs.add_usage(seq, usage, own=origin.is_run and seq == run["seq"])
        call = ModelCall(
            agent=agent.name,
            version=request.revision.manifest.version,
            operation=hold.operation,
            model=hold.ask.model,
            endpoint=hold.endpoint,
            status=outcome.status,
            error=outcome.error and outcome.error.encode(errors="replace").decode(),
            started=request.started,
            seconds=time.time() - request.started,
            request_id=origin.request_id if origin else None,
            run=run["id"] if run else None,
            principal=origin.principal if origin else None,
            estimated=outcome.estimated,
            **vars(outcome.spent),
        )
        recorded = agent.governing(request.revision).grants.record_prompts
        METERS.add(call.principal, call.request_id, call.input_tokens, call.output_tokens)
        self._saver.add(call, prompts if recorded else b"")
        if tracer := self._fleet.shared.tracer:
            export_span(tracer, call, origin)

    def _run_of(self, agent: ManagedAgent, origin: Origin) -> Any:
        """A run's id is the request id of all calls beneath it, but any client can send one."""
        if not (origin.is_run or origin.by_agent):
            return None
        run = self._runs.queries.by_id(origin.request_id)
        if run is None or run["principal"] != origin.principal:
            return None
        return run if run["agent"] == agent.name or not origin.is_run else None

    def _account(self, agent: ManagedAgent, revision: Revision, call: str, run: Any) -> Account:
        """That of the agent's own run, or with none, of the call."""
        manifest, now = revision.manifest, time.monotonic()
        if (manifest.budget.tokens_per_run, manifest.budget.cost_per_run) == (None, None):
            return Account()
        name = agent.name, run["id"] if run else call
        account, _ = self._accounts.pop(name, (None, 0))
        if account is None:
            earlier = RunUsage().added_to(run["usage"]) if run else RunUsage()
            if run and manifest.budget.include_callees:
                earlier = earlier.added_to(run["callee_usage"])
            account = Account(
                Amount(earlier.input_tokens + earlier.output_tokens, earlier.cost or 0)
            )
        self._accounts[name] = account, now + max(manifest.timeout, _SHORTEST_MEMORY)
        while len(self._accounts) > _MOST_ACCOUNTS or next(iter(self._accounts.values()))[1] < now:
            self._accounts.popitem(last=False)
        return account
