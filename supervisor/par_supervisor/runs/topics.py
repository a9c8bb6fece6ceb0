"""Turns a published message into one run for each subscriber."""

import re
from typing import Any

from apkg_tools.manifest import ALL_AGENTS, Manifest
from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.processes.worker import WorkerProcess
from par_supervisor.runs.idempotency import Claim
from par_supervisor.runs.model import TOPIC, Run, Submission
from par_supervisor.runs.service import Runs
from par_supervisor.runs.values import as_json
from par_supervisor.settings import Settings
from par_supervisor.store.tokens import Identity
from par_worker.errors import AgentError

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


class Topics:
    def __init__(self, fleet: Fleet, runs: Runs, settings: Settings) -> None:
        self._fleet = fleet
        self._runs = runs
        self._settings = settings

    async def publish(
        self,
        topic: str,
        message: bytes,
        sender: Identity,
        idempotency_key: str | None,
        traceparent: str | None,
    ) -> list[Run]:
        subscribers = self._subscribers(topic)
        for agent, export in subscribers:
            if not sender.admin and (not sender.may_call(agent.name) or _internal(agent, export)):
                problem = (
                    f"This token may not call every subscriber of {topic}, so nothing was sent. "
                    "Use one that covers them all, or an admin's."
                )
                raise AgentError("forbidden", problem, 403)
        claim = Claim.of(sender.principal, idempotency_key, topic, message)
        new = [_delivery(topic, *to, message, sender.principal, traceparent) for to in subscribers]
        return await self._runs.submit_together(new, claim)

    async def publish_for_worker(
        self,
        worker: WorkerProcess,
        topic: Any,
        message: Any,
        principal: str,
        depth: int,
        traceparent: str | None = None,
    ) -> list[str]:
        manifest = worker.revision.manifest
        name, subscribers = manifest.name, self._subscribers(topic)
        if principal not in self._fleet.get(name).router.principals:
            problem = f"{name} can't act for {principal}: its token is revoked, or never called."
            raise AgentError("call_not_allowed", problem, 403)
        if not 0 <= depth < self._settings.max_call_depth:
            problem = (
                f"{name} published to {topic} at the depth limit of {depth} nested calls and "
                "messages. Look for subscribers that publish in a cycle."
            )
            raise AgentError("call_depth_exceeded", problem, 508)
        for agent, export in subscribers:
            self._check_reach(manifest, topic, agent, export)
        data = as_json(message, self._settings.max_body)
        new = [
            _delivery(topic, *to, data, principal, traceparent, name, depth + 1)
            for to in subscribers
        ]
        return [run.id for run in await self._runs.submit_together(new, None)]

    def _check_reach(self, sender: Manifest, topic: str, agent: ManagedAgent, export: str) -> None:
        """A topic takes an agent nowhere that it couldn't go with a call."""
        if agent.name in (sender.name, *sender.calls) or ALL_AGENTS in sender.calls:
            return
        # In open mode any local process can call, so `calls` would stop nothing here.
        if self._settings.open_mode and sender.network and not _internal(agent, export):
            return
        problem = (
            f"{sender.name} may not publish to {topic}, as it may not call its subscriber "
            f"{agent.name}. Add that to `calls` in {sender.name}'s agent.yaml. Nothing was sent."
        )
        raise AgentError("call_not_allowed", problem, 403)

    def _subscribers(self, topic: Any) -> list[tuple[ManagedAgent, str]]:
        if not isinstance(topic, str) or not _NAME.fullmatch(topic):
            problem = f"{topic!r:.100} is not a topic. Use up to 128 letters, digits and . _ -."
            raise AgentError("invalid_input", problem, 422)
        subscribing = [a for a in self._fleet.agents.values() if a.revision.manifest.subscriptions]
        return [
            (agent, export)
            for agent in sorted(subscribing, key=lambda agent: agent.name)
            for export in dict.fromkeys(
                s.export for s in agent.revision.manifest.subscriptions if s.topic == topic
            )
        ]


def _internal(agent: ManagedAgent, export: str) -> bool:
    declared = agent.catalogue.declared.get(export)
    return declared is not None and declared.internal


def _delivery(
    topic: str,
    agent: ManagedAgent,
    export: str,
    message: bytes,
    principal: str,
    traceparent: str | None,
    publisher: str | None = None,
    depth: int = 0,
) -> Submission:
    return Submission(
        agent.name,
        export,
        message,
        principal,
        source=TOPIC,
        metadata={"topic": topic, "publisher": publisher},
        caller=publisher,
        depth=depth,
        lane=f"{TOPIC}:{topic}:{export}",
        traceparent=traceparent,
    )
