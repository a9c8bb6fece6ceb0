"""Passes running workers to a successor: their links, output, limits, ports and folders."""

import contextlib
import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from apkg_tools.manifest import Manifest
from apkg_tools.manifest.grants import Grants
from par_supervisor.store.agents import Package
from par_supervisor.store.revision import Revision
from par_supervisor.workers.client import Client
from par_supervisor.workers.folders import Folders
from par_supervisor.workers.launcher import Launcher
from par_supervisor.workers.logs import AgentLog
from par_supervisor.workers.output import OutputReader
from par_supervisor.workers.process import Process
from par_supervisor.workers.worker import Worker
from par_wire.models.endpoints import GATEWAY_VARIABLE
from par_wire.redaction import Redactor
from par_wire.spec import WorkerSpec


def is_settled(worker: Worker) -> bool:
    return not (worker.told_to_exit or worker.exited.done()) and worker.control.is_settled()


def save_worker(worker: Worker) -> dict[str, Any]:
    return {
        "pid": worker.process.pid,
        "code": worker.code,
        "spec": asdict(worker.spec),
        "revision": save_revision(worker.revision),
        "link": worker.control.save(),
        "output": worker.process.output.save(),
        "warning": worker.warning,
    }


def load_worker(
    launcher: Launcher, saved: dict[str, Any], revision: Revision, log: AgentLog
) -> Worker:
    """It holds what `Launcher.launch` would have taken for it, and frees that when it ends."""
    spec, pid = WorkerSpec.from_line(json.dumps(saved["spec"]).encode()), saved["pid"]
    resources = contextlib.AsyncExitStack()
    group = launcher.limiter.add(spec.mark, revision.manifest.resources, exists=True)
    group.watch(pid)
    group.end_startup()
    resources.push_async_callback(group.destroy)
    if revision.manifest.model == "gateway":
        key = json.loads(spec.environment[GATEWAY_VARIABLE])["key"]
        resources.enter_context(launcher.model_keys.held(key, revision))
    temp, virtualenv = Path(spec.temp), Path(spec.virtualenv) if spec.virtualenv else None
    Folders(temp, Path(str(spec.sockets)), Path(spec.package), virtualenv).remove_with(resources)
    network = resources.enter_context(launcher.networks.open(revision, spec, log))
    for port in {spec.http_port, spec.inner_port or spec.http_port} - {*network.view.declared}:
        launcher.ports.reserve(port)
        resources.callback(launcher.ports.release, port)
    client = Client(f"{launcher.peer_sockets}/{temp.name}", revision.manifest.timeout)
    for path in (client.http_socket, client.grpc_socket):
        resources.callback(Path(path).unlink, missing_ok=True)
    output = OutputReader(saved["output"]["pipe"], pid, log, Redactor(spec.secrets))
    output.load(saved["output"])
    process = Process(pid, launcher.spawners[0].reaper.adopt(pid), group, output)
    worker = Worker(revision, spec, process, client, network, resources)
    worker.code, worker.warning = saved["code"], saved["warning"]
    worker.inherited, worker.outdated = True, worker.code != launcher.code
    if client.program is not None:
        client.program.note_call()
    launcher.enrol(worker, resources)
    worker.control.answer(launcher.handlers_for(worker))
    worker.control.load(saved["link"])
    return worker


def save_revision(revision: Revision) -> dict[str, Any]:
    """In full, since the store has nothing of one that was replaced."""
    package = revision.package
    return vars(revision) | {
        "package": vars(package) | {"manifest": package.manifest.model_dump(mode="json")},
        "manifest": revision.manifest.model_dump(mode="json"),
        "grants": revision.grants.model_dump(mode="json"),
        "secrets": dict(revision.secrets),
    }


def load_revision(saved: dict[str, Any]) -> Revision:
    package = _known(Package, saved["package"])
    package["manifest"] = Manifest.model_validate(package["manifest"])
    parsed: dict[str, Any] = {
        "package": Package(**package),
        "manifest": Manifest.model_validate(saved["manifest"]),
        "grants": Grants.model_validate(saved["grants"]),
        "operator_variables": tuple(saved["operator_variables"]),
    }
    return Revision(**_known(Revision, saved) | parsed)


def _known(kind: type[Any], saved: dict[str, Any]) -> dict[str, Any]:
    return {field.name: saved[field.name] for field in fields(kind) if field.name in saved}
