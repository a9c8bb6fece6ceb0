"""Follows the release that the operator publishes, so that an upgrade needs no new pod."""

import asyncio
import logging
import time
from pathlib import Path

from pydantic import BaseModel, Field

from apkg_tools.errors import PackageError
from par_supervisor.agents.apply import Wanted, apply
from par_supervisor.api.dependencies import Services
from par_supervisor.core.pod import Pod, parse_pod
from par_supervisor.core.tasks import in_daemon_thread
from par_supervisor.packages.download import download
from par_supervisor.store.audit import PAR
from par_wire.backoff import backoff
from par_wire.errors import AgentError

_LOOK_INTERVAL = 1.0
_FIRST_RETRY, _LONGEST_RETRY = 15.0, 600.0
log = logging.getLogger("par")


class ReleaseStatus(BaseModel):
    release: int = Field(description="The newest that this pod has seen.")
    serving: bool
    error: str | None = None


class Upgrades:
    def __init__(self, services: Services, pod: Pod) -> None:
        self._services = services
        self._status = ReleaseStatus(release=pod.release, serving=True)

    async def status(self) -> ReleaseStatus:
        """How far this pod is with the Agent's package and config. The operator asks."""
        return self._status

    async def follow(self, folder: Path) -> None:
        failures, retry_at = 0, 0.0
        while True:
            await asyncio.sleep(_LOOK_INTERVAL)
            try:
                pod, source = _read(folder)
            except (OSError, ValueError):  # The kubelet is replacing the files.
                continue
            # The mounted copy can be older than the variables that this process started with.
            if pod.release > self._status.release:
                self._status, failures = ReleaseStatus(release=pod.release, serving=False), 0
            elif (
                pod.release < self._status.release
                or self._status.serving
                or time.monotonic() < retry_at
            ):
                continue
            try:
                await self._roll_out(pod, source)
                self._status = ReleaseStatus(release=pod.release, serving=True)
            except (AgentError, PackageError, OSError) as error:
                log.error("%s was not upgraded. %s", pod.agent, error)
                self._status = ReleaseStatus(release=pod.release, serving=False, error=str(error))
                retry_at = time.monotonic() + backoff(_FIRST_RETRY, failures, _LONGEST_RETRY)
                failures += 1

    async def _roll_out(self, pod: Pod, source: str) -> None:
        fleet, limits = self._services.fleet, self._services.settings.archive_limits
        package, archive = fleet.get(pod.agent).record.package, fleet.data.scratch_path()
        with fleet.operations.hold():
            if package.digest != pod.digest:
                try:
                    await in_daemon_thread(lambda: download(source, archive, limits))
                    package = await fleet.packages.add(archive)
                finally:
                    archive.unlink(missing_ok=True)
            await apply(fleet, Wanted(package, pod.overrides, offered=True), by=PAR)


def _read(folder: Path) -> tuple[Pod, str]:
    """Both from one version of the Secret, which Kubernetes replaces by swapping a link."""
    version = (folder / "PAR_POD").resolve().parent
    return parse_pod((version / "PAR_POD").read_text()), (version / "PAR_PACKAGES").read_text()
