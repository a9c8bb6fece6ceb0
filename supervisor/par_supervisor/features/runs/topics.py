"""Turns a published message into one run for each subscriber."""

import re
from typing import Any

from par_supervisor.api.dependencies import Services
from par_supervisor.features.runs.idempotency import Claim
from par_supervisor.features.runs.model import TOPIC, Submission
from par_supervisor.features.runs.service import Runs
from par_supervisor.features.runs.values import from_worker
from par_supervisor.workers.worker import Worker
from par_wire.errors import AgentError
from par_wire.messages import Publish
from par_wire.tickets import Caller

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


async def publish_for_worker(
    services: Services, runs: Runs, worker: Worker, asked: Publish
) -> list[str]:
    topic, principal, depth = asked.topic, asked.principal, asked.depth
    manifest, name = worker.revision.manifest, worker.revision.manifest.name
    if services.settings.pod and all(each.topic != topic for each in manifest.subscriptions):
        problem = "Topics don't reach other pods. Call the subscriber with ctx.call."
        raise AgentError("pod_local", problem, 409)
    data = await from_worker(asked.message, services.settings.max_body)
    services.access.policy.check_acting(name, principal)
    new = deliveries(services, topic, data, Caller(name, principal), asked.traceparent, depth + 1)
    for each in new:  # Beside a canary, each version has only its own rights.
        sender = Caller(name, principal)
        services.access.policy.check_delivery(sender, topic, each.agent, each.export, manifest)
    if not 0 <= depth < services.settings.max_call_depth:
        problem = (
            f"{name} published to {topic} at the depth limit of {depth} nested calls and "
            "messages. Look for subscribers that publish in a cycle."
        )
        raise AgentError("call_depth_exceeded", problem, 508)
    claim = await Claim.of(principal, asked.idempotency_key, topic, data)
    return [run.id for run in await runs.submit_together(new, claim)]


def deliveries(
    services: Services, topic: Any, message: bytes, sender: Caller, parent: str | None, depth: int
) -> list[Submission]:
    """One for each subscribed export. Raises unless the sender may reach them all."""
    if not isinstance(topic, str) or not _NAME.fullmatch(topic):
        problem = f"{topic!r:.100} is not a topic. Use up to 128 letters, digits and . _ -."
        raise AgentError("invalid_input", problem, 422)
    subscribing = [a for a in services.fleet.agents.values() if a.revision.manifest.subscriptions]
    new = [
        Submission(
            agent.name,
            export,
            message,
            sender.principal,
            source=TOPIC,
            metadata={"topic": topic, "publisher": sender.agent},
            caller=sender.agent,
            depth=depth,
            lane=f"{TOPIC}:{topic}:{export}",
            traceparent=parent,
        )
        for agent in sorted(subscribing, key=lambda agent: agent.name)
        for export in dict.fromkeys(
            s.export for s in agent.revision.manifest.subscriptions if s.topic == topic
        )
    ]
    for delivery in new:
        services.access.policy.check_delivery(sender, topic, delivery.agent, delivery.export)
    return new
