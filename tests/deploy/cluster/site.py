"""What the tests do as a user of the cluster."""

import base64
import hashlib
import tempfile
import time

import httpx

from tests.deploy.cluster import network
from tests.support.supervisor import package_bytes, write_agent

PACKAGE_PORT = 9000


class Site:
    def __init__(self, cluster, kubelet, shelf, model):
        self.cluster = cluster
        self.kubelet = kubelet
        self.model = model
        self._shelf = shelf

    def publish(self, manifest, main):
        """Returns an Agent's `spec.package`."""
        with tempfile.TemporaryDirectory() as folder:
            content = package_bytes(write_agent(folder, manifest, main))
        digest = hashlib.sha256(content).hexdigest()
        (self._shelf / f"{digest}.apkg").write_bytes(content)
        return {"url": f"http://{network.HOST}:{PACKAGE_PORT}/{digest}.apkg", "sha256": digest}

    def wait(self, condition, about=lambda: "", timeout=180):
        """Gentler than `wait_until`, as each look is a request to the API server."""
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            is_hopeless = self.kubelet.failure or time.monotonic() > deadline
            assert not is_hopeless, f"{about()}\n{self.kubelet.outputs()}"
            time.sleep(0.2)
        return value

    def wait_for(self, plural, name, reason="Ready"):
        """Returns the message of the condition Ready, once it has that reason for this spec."""

        def reached():
            found = self.cluster.get(plural, name)
            for each in found.get("status", {}).get("conditions", []):
                is_current = each["observedGeneration"] == found["metadata"]["generation"]
                if is_current and (each["type"], each["reason"]) == ("Ready", reason):
                    return each["message"]
            return None

        return self.wait(reached, lambda: self.cluster.get(plural, name).get("status"))

    def events(self, name):
        found = self.cluster.list("events", fieldSelector=f"involvedObject.name={name}")
        return {(each["type"], each["reason"]) for each in found}

    def pods(self, name, role="server"):
        selector = f"par.runtime/name={name},par.runtime/role={role}"
        found = self.cluster.list("pods", labelSelector=selector)
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def secret(self, name, key):
        return base64.b64decode(self.cluster.get("secrets", name)["data"][key]).decode()

    def client(self, name, pod=None):
        token = self.secret(f"{name}-token", "token")
        return httpx.Client(
            base_url=f"http://{(pod or self.pods(name)[0])['status']['podIP']}:8000",
            headers={"authorization": f"Bearer {token}"},
            trust_env=False,
            timeout=90,
        )

    def children(self, name):
        plurals = ["deployments", "pods", "services", "secrets", "configmaps", "ingresses"]
        plurals += ["networkpolicies", "horizontalpodautoscalers", "persistentvolumeclaims"]
        return {
            f"{plural}/{each['metadata']['name']}"
            for plural in plurals
            for each in self.cluster.list(plural, labelSelector=f"par.runtime/name={name}")
        }

    def restart_operator(self):
        selector = "app.kubernetes.io/component=operator"
        (old,) = self.cluster.list("pods", labelSelector=selector)
        self.cluster.delete("pods", old["metadata"]["name"], gracePeriodSeconds=0)
