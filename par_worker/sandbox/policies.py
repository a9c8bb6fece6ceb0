"""What a worker or a template may reach, by its spec. The caller adds the spec's mounts."""

import os
from dataclasses import replace

from par_wire.spec import TemplateSpec, WorkerSpec
from par_worker.sandbox.confinement import Policy, broker_paths
from par_worker.sandbox.paths import library_paths


def worker_policy(spec: WorkerSpec) -> Policy:
    assert spec.sockets is not None
    return _policy(spec, [spec.package], [spec.workspace, spec.temp, spec.sockets])


def template_policy(spec: TemplateSpec) -> Policy:
    return replace(_policy(spec, [], [spec.temp]), for_forks=spec.for_forks)


def fork_broker_paths(spec: WorkerSpec) -> list[list[str]]:
    """What a new interpreter would tell the broker as it confines itself, mounts included."""
    policy = worker_policy(spec)
    mounted = [mount.path for mount in spec.mounts if mount.writable]
    return broker_paths([*policy.write, *mounted], policy.sockets, policy.network)


def _policy(spec: WorkerSpec | TemplateSpec, read: list[str], write: list[str]) -> Policy:
    assert spec.peer_sockets is not None
    # Their parent folder, since this process's snapshot may not be there yet.
    snapshots = [os.path.dirname(spec.snapshot)] if spec.snapshot else []
    return Policy(
        read=[*read, *spec.readable, *snapshots, *library_paths()],
        write=write,
        network=not spec.sealed,
        sockets=[spec.peer_sockets],
        broker=spec.broker,
        routed=spec.routed,
    )
