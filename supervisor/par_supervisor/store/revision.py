"""Everything that decides what an agent's workers run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from apkg_tools.manifest.overrides import apply_overrides
from par_supervisor.store.agents import AgentRecord, Package
from par_wire.errors import AgentError

ANONYMOUS = "anonymous"
_SCHEDULED_IDLE_TIMEOUT = 1.0


@dataclass(frozen=True)
class Revision:
    package: Package
    manifest: Manifest  # The package's, with the operator's overrides.
    secrets: Mapping[str, str]
    anonymous: bool

    @property
    def idle_timeout(self) -> float | None:
        """A scheduled agent keeps no process between firings, unless it asks to."""
        scheduled = self.manifest.mode == "scheduled"
        return self.manifest.idle_timeout or (_SCHEDULED_IDLE_TIMEOUT if scheduled else None)

    @classmethod
    def of(cls, record: AgentRecord, secrets: Mapping[str, str]) -> Self:
        anonymous = record.overrides.get(ANONYMOUS, "false").lower()
        if anonymous not in ("true", "false"):
            raise AgentError("invalid_config", "anonymous: write true or false.", 422)
        manifest = configured(record.package.manifest, record.overrides)
        return cls(record.package, manifest, secrets, anonymous == "true")


def configured(manifest: Manifest, overrides: Mapping[str, str]) -> Manifest:
    changes = {key: value for key, value in overrides.items() if key != ANONYMOUS}
    try:
        return apply_overrides(manifest, changes) if changes else manifest
    except PackageError as error:
        raise AgentError("invalid_config", str(error), 422) from None
