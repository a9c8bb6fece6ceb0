"""A real etcd, API server and controller manager, on loopback."""

import contextlib
import json
import os
import secrets
import subprocess
from pathlib import Path

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.supervisor import REPO, wait_until

TOOLS = REPO / ".venv-tools/bin"
CHART = REPO / "deploy/helm/par"
NAMESPACE = "agents"
PORT = 443
_CONTROLLERS = (
    "deployment-controller,replicaset-controller,garbage-collector-controller,"
    "endpointslice-controller,serviceaccount-controller"
)
_GROUPS = {
    "agents": "par.runtime/v1alpha1",
    "languageagents": "par.runtime/v1alpha1",
    "deployments": "apps/v1",
    "endpointslices": "discovery.k8s.io/v1",
    "horizontalpodautoscalers": "autoscaling/v2",
    "ingresses": "networking.k8s.io/v1",
    "networkpolicies": "networking.k8s.io/v1",
}


class ControlPlane:
    def __init__(self, folder: Path):
        self.folder = folder
        self.certificate = folder / "certificates/apiserver.crt"
        self._token = secrets.token_hex(16)
        self._processes = []
        self.http = httpx.Client(
            base_url=f"https://127.0.0.1:{PORT}",
            headers={"authorization": f"Bearer {self._token}"},
            verify=False,
            trust_env=False,
            timeout=30,
        )

    def start(self):
        assert os.getpid() == 1, "These tests need namespaces of their own. Run: make test-cluster"
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        self._write_credentials()
        self._run("etcd", "--data-dir=etcd", "--unsafe-no-fsync")
        self._run(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={PORT}",
            "--cert-dir=certificates",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--token-auth-file=tokens.csv",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/24",
        )
        wait_until(self._is_ready, 90, lambda: self.log("kube-apiserver")[-3000:])
        strict = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.post("/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": strict}})

    def start_controllers(self):
        """After the chart, as the garbage collector is slow to notice a new kind of resource."""
        self._run(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            f"--controllers={_CONTROLLERS}",
        )

    def stop(self):
        for process in self._processes:
            process.kill()
            process.wait()
        self.http.close()

    def log(self, program):
        return (self.folder / f"{program}.log").read_text()

    def tool(self, program, *arguments, check=True):
        done = subprocess.run(
            [TOOLS / program, *map(str, arguments), "--namespace", NAMESPACE],
            env={"KUBECONFIG": str(self.folder / "kubeconfig"), "HOME": str(self.folder)},
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def path(self, plural, name=""):
        root = f"/apis/{_GROUPS[plural]}" if plural in _GROUPS else "/api/v1"
        return f"{root}/namespaces/{NAMESPACE}/{plural}/{name}".rstrip("/")

    def get(self, plural, name):
        reply = self.http.get(self.path(plural, name))
        return None if reply.status_code == 404 else _succeeded(reply)

    def list(self, plural, **params):
        return _succeeded(self.http.get(self.path(plural), params=params))["items"]

    def post(self, path, body):
        return _succeeded(self.http.post(path, json=body))

    def try_create(self, kind, name, **content):
        plural = f"{kind.lower()}s"
        head = {"apiVersion": _GROUPS.get(plural, "v1"), "kind": kind, "metadata": {"name": name}}
        return self.http.post(self.path(plural), json=head | content)

    def create(self, kind, name, **content):
        return _succeeded(self.try_create(kind, name, **content))

    def patch(self, plural, name, **changes):
        merge = {"content-type": "application/merge-patch+json"}
        return _succeeded(self.http.patch(self.path(plural, name), json=changes, headers=merge))

    def delete(self, plural, name, **params):
        _succeeded(self.http.delete(self.path(plural, name), params=params))

    def _write_credentials(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.key").write_bytes(key)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        server = {"server": f"https://127.0.0.1:{PORT}", "insecure-skip-tls-verify": True}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").touch(mode=0o600)
        (self.folder / "kubeconfig").write_text(json.dumps(kubeconfig))

    def _run(self, program, *flags):
        with open(self.folder / f"{program}.log", "w") as log:
            command = [TOOLS / program, *flags]
            self._processes.append(
                subprocess.Popen(command, cwd=self.folder, env={}, stdout=log, stderr=log)
            )

    def _is_ready(self):
        assert all(process.poll() is None for process in self._processes), (
            self.log("etcd")[-1000:] + self.log("kube-apiserver")[-3000:]
        )
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/readyz").status_code == 200


def _succeeded(reply):
    assert reply.is_success, f"{reply.status_code} {reply.text}"
    return reply.json()
