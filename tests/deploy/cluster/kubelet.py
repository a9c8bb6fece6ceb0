"""Stands in for a node: starts the pods that the controllers make, probes them, and serves DNS.

It enforces no limit and no NetworkPolicy, and a Service's name leads straight to its ready pods.
"""

import contextlib
import itertools
import signal
import threading
import time
import traceback
from dataclasses import dataclass

import httpx

from tests.deploy.cluster import network
from tests.deploy.cluster.container import Container, NotConfigurable
from tests.deploy.cluster.control_plane import NAMESPACE

_NODE = "test-node"
_TICK = 0.25
_SYNC_PERIOD = 1
_RESTART_DELAY = 15


@dataclass
class _Tended:
    container: Container
    ready: bool = False
    ended: dict | None = None
    start_at: float = 0
    sync_at: float = 0
    stop_at: float | None = None
    status: dict | None = None


class Kubelet:
    def __init__(self, cluster, folder):
        self.folder = folder
        self.failure = None
        self._cluster = cluster
        self._pods = {}
        self._numbers = itertools.count(2)
        self._hosts = folder / "hosts"
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._http = httpx.Client(trust_env=False, timeout=2, headers={"connection": "close"})

    def start(self):
        self._hosts.touch()
        self._publish_names()  # The first pod looks up the API server at once.
        self._cluster.post("/api/v1/nodes", {"metadata": {"name": _NODE}})
        self._thread.start()

    def stop(self):
        self._stopping.set()
        self._thread.join()
        for tended in self._pods.values():
            tended.container.remove()

    def container(self, pod):
        return self._pods[pod["metadata"]["name"]].container

    def outputs(self):
        pods = dict(self._pods)
        texts = [f"--- {name}\n{each.container.output()[-2500:]}" for name, each in pods.items()]
        return "\n".join([self.failure or "", *texts])

    def _run(self):
        try:
            while not self._stopping.wait(_TICK):
                pods = self._cluster.list("pods")
                for name in self._pods.keys() - {pod["metadata"]["name"] for pod in pods}:
                    self._pods.pop(name).container.remove()
                for pod in pods:
                    self._tend(pod)
                self._publish_names()
        except Exception:
            self.failure = traceback.format_exc()

    def _tend(self, pod):
        name, path = pod["metadata"]["name"], self._cluster.path("pods", pod["metadata"]["name"])
        if name not in self._pods:
            binding = {"metadata": {"name": name}, "target": {"name": _NODE}}
            self._cluster.http.post(f"{path}/binding", json=binding)
            address = f"10.244.0.{next(self._numbers)}"
            made = Container(self._cluster, pod, address, self.folder / name, self.folder)
            self._pods[name] = _Tended(made)
        tended = self._pods[name]
        if "deletionTimestamp" in pod["metadata"]:
            self._terminate(tended, path)
        elif (status := self._keep_running(tended)) != tended.status:
            tended.status = status
            merge = {"content-type": "application/merge-patch+json"}
            reply = self._cluster.http.patch(
                f"{path}/status", json={"status": status}, headers=merge
            )
            assert reply.status_code in (200, 404), reply.text

    def _terminate(self, tended, path):
        container = tended.container
        if not container.is_running:
            self._cluster.http.delete(path, params={"gracePeriodSeconds": 0})
        elif tended.stop_at is None:
            hook = container.spec.get("lifecycle", {}).get("preStop", {})
            tended.stop_at = time.monotonic() + hook.get("sleep", {}).get("seconds", 0)
        elif time.monotonic() > tended.stop_at:
            container.send(signal.SIGTERM)
            tended.stop_at = float("inf")

    def _keep_running(self, tended):
        container, state = tended.container, {"waiting": {"reason": "CrashLoopBackOff"}}
        if container.process and not container.is_running:
            code, output = container.process.returncode, container.output()[-2048:]
            assert not container.name.startswith("par-"), f"The chart's {container.name} ended."
            tended.ended = {"exitCode": code, "reason": "Error", "message": output}
            tended.ready, container.process = False, None
            tended.start_at = time.monotonic() + _RESTART_DELAY
        try:
            if container.process is None and time.monotonic() > tended.start_at:
                container.start()
            elif container.process and time.monotonic() > tended.sync_at:
                container.update_files()
                tended.sync_at = time.monotonic() + _SYNC_PERIOD
        except NotConfigurable as error:
            state = {"waiting": {"reason": "CreateContainerConfigError", "message": str(error)}}
        if container.process:
            state = {"running": {}}
            tended.ready = tended.ready or self._passes_probes(container)
        return {
            "phase": "Running",
            "podIP": container.address,
            "podIPs": [{"ip": container.address}],
            "conditions": [{"type": "Ready", "status": str(tended.ready)}],
            "containerStatuses": [
                {
                    "name": container.spec["name"],
                    "ready": tended.ready,
                    "restartCount": max(container.starts - 1, 0),
                    "state": state,
                    "lastState": {"terminated": tended.ended} if tended.ended else {},
                }
            ],
        }

    def _passes_probes(self, container):
        ports = {port["name"]: port["containerPort"] for port in container.spec["ports"]}
        probes = [value["httpGet"] for key, value in container.spec.items() if "Probe" in key]
        urls = {f"http://{container.address}:{ports[at['port']]}{at['path']}" for at in probes}
        with contextlib.suppress(httpx.TransportError):
            return all(self._http.get(url).is_success for url in urls)
        return False

    def _publish_names(self):
        lines = ["127.0.0.1 localhost", f"{network.HOST} kubernetes.default.svc"]
        for each in self._cluster.list("endpointslices"):
            service = each["metadata"]["labels"]["kubernetes.io/service-name"]
            for endpoint in each["endpoints"] or ():
                if endpoint["conditions"]["ready"]:
                    lines.append(f"{endpoint['addresses'][0]} {service}.{NAMESPACE}.svc")
        # In place and at one length, as pods have this very file mounted and may be reading it.
        with open(self._hosts, "r+") as hosts:
            hosts.write("\n".join(lines).ljust(4000, "\n"))
