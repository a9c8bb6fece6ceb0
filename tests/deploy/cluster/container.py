"""Runs a pod spec's own command, with its variables and mounts, in a bubblewrap sandbox.

This checkout and its virtual environment stand in for the image.
"""

import base64
import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.deploy.cluster import network
from tests.deploy.cluster.control_plane import PORT, TOOLS
from tests.support.supervisor import BIN, REPO

_IMAGE = ("/usr", "/bin", "/lib", "/lib64", "/etc", sys.base_prefix, str(REPO), sys.prefix)


class NotConfigurable(Exception):
    """The spec names a Secret, a ConfigMap or a claim that isn't there."""


class Container:
    def __init__(self, cluster, pod, address, folder, node):
        self.name = pod["metadata"]["name"]
        self.address = address
        self.spec = pod["spec"]["containers"][0]
        self.process = None
        self.starts = 0
        self._cluster = cluster
        self._pod = pod["spec"]
        self._folder = folder
        self._node = node
        self._volumes = {volume["name"]: volume for volume in self._pod["volumes"]}

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def output(self):
        log = self._folder / "output"
        return log.read_text() if log.exists() else ""

    def start(self):
        self.update_files()
        user = str(self._pod["securityContext"]["runAsUser"])
        command = [TOOLS / "bwrap", "--unshare-user", "--unshare-pid", "--as-pid-1", "--uid", user]
        command += ["--proc", "/proc", "--dev", "/dev", "--symlink", "/run", "/var/run"]
        mounts = [(each["mountPath"], each) for each in self.spec["volumeMounts"]]
        for path, mount in sorted(mounts):
            source = self._source(self._volumes[mount["name"]])
            kind = "--ro-bind" if mount.get("readOnly") else "--bind"
            command += [kind, source, re.sub("^/var/run/", "/run/", path)]
        for path in _IMAGE:
            command += ["--ro-bind-try", path, path]
        command += ["--ro-bind", self._node / "hosts", "/etc/hosts", "--chdir", "/"]
        if self.spec["securityContext"]["readOnlyRootFilesystem"]:
            command += ["--remount-ro", "/"]
        command += [*self.spec["command"], *self.spec.get("args", [])]
        variables = self._variables()
        self.starts += 1
        link = f"pod{self.address.rpartition('.')[2]}x{self.starts}"
        with open(self._folder / "output", "w") as output:
            self.process = subprocess.Popen(
                network.at_address(self.address, link, command),
                env=variables,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def send(self, number=signal.SIGKILL):
        """To the pod's first process, whose end is the end of them all."""
        if self.is_running:
            with contextlib.suppress(psutil.NoSuchProcess):
                for first in psutil.Process(self.process.pid).children():
                    first.send_signal(number)

    def remove(self):
        while self.is_running:  # A pod that is only just starting has no first process yet.
            self.send()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(0.1)

    def update_files(self):
        for name, volume in self._volumes.items():
            folder = self._folder / name
            folder.mkdir(parents=True, exist_ok=True)
            for key, text in self._files(volume, folder).items():
                if not (folder / key).exists() or (folder / key).read_text() != text:
                    (folder / "..new").write_text(text)
                    (folder / "..new").replace(folder / key)

    def _files(self, volume, folder):
        if "secret" in volume:
            return self._secret(volume["secret"]["secretName"])
        if "configMap" in volume:
            return self._need("configmaps", volume["configMap"]["name"]).get("data", {})
        if "projected" in volume and not (folder / "token").exists():
            account = self._cluster.path("serviceaccounts", self._pod["serviceAccountName"])
            token = self._cluster.post(f"{account}/token", {})["status"]["token"]
            namespace = account.split("/")[4]
            authority = self._cluster.certificate.read_text()
            return {"token": token, "namespace": namespace, "ca.crt": authority}
        return {}

    def _source(self, volume) -> Path:
        if claim := volume.get("persistentVolumeClaim"):
            self._need("persistentvolumeclaims", claim["claimName"])
            (folder := self._node / "claims" / claim["claimName"]).mkdir(
                parents=True, exist_ok=True
            )
            return folder
        return self._folder / volume["name"]

    def _variables(self):
        values = {
            "PATH": f"{BIN}{os.pathsep}/usr/sbin:/usr/bin:/sbin:/bin",
            "KUBERNETES_SERVICE_HOST": "kubernetes.default.svc",
            "KUBERNETES_SERVICE_PORT": str(PORT),
        }
        for each in self.spec["env"]:
            if source := each.get("valueFrom", {}).get("secretKeyRef"):
                secret = self._secret(source["name"])
                if source["key"] in secret:
                    values[each["name"]] = secret[source["key"]]
                elif not source.get("optional"):
                    raise NotConfigurable(f"couldn't find key {source['key']}")
            else:
                values[each["name"]] = _expanded(each.get("value", ""), values)
        return values

    def _secret(self, name):
        data = self._need("secrets", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _need(self, plural, name):
        if (found := self._cluster.get(plural, name)) is None:
            raise NotConfigurable(f'{plural[:-1]} "{name}" not found')
        return found


def _expanded(text, earlier):
    """As Kubernetes does: $(NAME) is an earlier variable, and $$ is one $."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda at: earlier.get(at[1], at[0]) if at[1] else "$", text)
