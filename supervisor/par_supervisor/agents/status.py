"""An agent's status, as the API gives it."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.agents.permissions import Permissions, permissions_of
from par_supervisor.agents.preconditions import etag_of
from par_supervisor.agents.rollout_status import RolloutStatus, rollout_status
from par_supervisor.agents.states import State
from par_supervisor.workers.network import open_port_warning, private_address_warning
from par_supervisor.workers.worker import Worker
from par_wire.messages import LONGEST_WARNING, SetWarning
from par_worker import sandbox


class WorkerStatus(BaseModel):
    pid: int
    version: str
    http_port: int
    grpc_port: int
    memory_bytes: int
    cpu_seconds: float
    in_flight: int
    outdated: bool = Field(description="Whether it runs the PAR from before a reload.")
    forked: bool = Field(description="Whether it began with its libraries loaded, in a template.")


class TemplateStatus(BaseModel):
    ready: bool = Field(description="Whether its next worker will be a fork of a template.")
    limited_by: str | None = Field(description="Why it has none, or one that loads less.")


class Limit(BaseModel):
    value: int | float | None
    enforced_by: str


class ScheduleStatus(BaseModel):
    cron: str
    timezone: str
    export: str
    next_firing: datetime | None


class AgentStatus(BaseModel):
    name: str
    version: str
    description: str
    digest: str
    etag: str = Field(description="With this in `If-Match`, a change is refused after any other.")
    previous_version: str | None = Field(description="What `rollback` returns to.")
    canary: RolloutStatus | None
    guard: RolloutStatus | None = Field(description="An upgrade that PAR may still roll back.")
    applied_by: str | None = Field(description="The fleet file that deployed it.")
    state: State
    restarts: int = Field(description="After crashes, since the workers were last rolled.")
    last_error: str | None
    warnings: list[str]
    workers: list[WorkerStatus]
    draining: list[WorkerStatus] = Field(description="Old workers that are finishing calls.")
    template: TemplateStatus | None = Field(description="None if it loads too little to need one.")
    limits: dict[str, Limit]
    permissions: Permissions
    needs_token: bool = Field(description="To call it. False with `anonymous`, and in open mode.")
    exports: list[str]
    chat: str | None = Field(description="The export that OpenAI clients talk to.")
    usage: dict[str, Any] | None
    next_firing: datetime | None = Field(description="Of any schedule, or of the next cycle.")
    schedules: list[ScheduleStatus]
    runs: dict[str, int] = Field(description="How many of its stored runs are in each state.")


class StatusReporter:
    def __init__(self, fleet: Fleet, mechanisms: Mapping[str, str]) -> None:
        # Each fills in the fields that its feature owns.
        self.contributors: list[Callable[[ManagedAgent, AgentStatus], None]] = []
        self._fleet = fleet
        self._mechanisms = {**mechanisms, "open_files": "rlimit", "file_size": "rlimit"}
        fleet.answer(SetWarning, _set_warning)

    def of(self, agent: ManagedAgent) -> AgentStatus:
        record, manifest = agent.record, agent.revision.manifest
        uses_models = any(each.manifest.model for each in agent.versions.all)
        template = self._fleet.shared.launcher.templates.describe(manifest)
        status = AgentStatus(
            name=agent.name,
            version=manifest.version,
            description=manifest.description,
            digest=record.package.digest,
            etag=etag_of(record),
            previous_version=self._fleet.store.version_of(record.previous_digest),
            canary=rollout_status(agent, canary=True),
            guard=rollout_status(agent, canary=False),
            applied_by=record.applied_by,
            state=agent.state,
            restarts=agent.failures.restarts,
            last_error=agent.last_error or record.verdict,
            warnings=self._warnings(agent),
            workers=[_worker(worker) for worker in agent.workers],
            draining=[_worker(w) for w in agent.retirement.workers if not w.exited.done()],
            template=template and TemplateStatus(ready=template[0], limited_by=template[1]),
            limits={
                name: Limit(value=value, enforced_by=self._mechanisms[name] if value else "none")
                for name, value in manifest.resources
            },
            permissions=permissions_of(agent.revision),
            needs_token=not (agent.revision.grants.anonymous or self._fleet.settings.open_mode),
            exports=agent.catalogue.public_names,
            chat=manifest.chat,
            usage=self._fleet.ledger.summary(agent.name) if uses_models else None,
            next_firing=None,
            schedules=[],
            runs={},
        )
        for contribute in self.contributors:
            contribute(agent, status)
        return status

    def _warnings(self, agent: ManagedAgent) -> list[str]:
        warnings = list(agent.record.package.warnings)
        if open_port := open_port_warning(agent.revision.manifest):
            warnings.append(open_port)
        if private := private_address_warning(agent.revision):
            warnings.append(private)
        if any(worker.outdated for worker in agent.workers):
            warnings.append(
                "Its workers still run the PAR from before a reload. "
                f"To move them on: par-supervisor restart {agent.name}"
            )
        # Marked as the agent's words, so that they can't pass for PAR's.
        reported = dict.fromkeys(worker.warning for worker in agent.workers if worker.warning)
        warnings += [f"The agent says: {text}" for text in reported]
        return warnings + [f"Not fully confined: {gap}" for gap in sandbox.support().missing]


async def _set_warning(worker: Worker, message: SetWarning) -> None:
    worker.warning = " ".join(message.text[:LONGEST_WARNING].split())


def _worker(worker: Worker) -> WorkerStatus:
    return WorkerStatus(
        pid=worker.process.pid,
        version=worker.revision.manifest.version,
        http_port=worker.http_port,
        grpc_port=worker.grpc_port,
        memory_bytes=worker.process.group.memory_bytes(),
        cpu_seconds=round(worker.process.group.cpu_seconds(), 3),
        in_flight=worker.client.in_flight,
        outdated=worker.outdated,
        forked=worker.spec.forked,
    )
