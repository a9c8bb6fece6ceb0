"""Everything that decides what an agent's workers run."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from apkg_tools.manifest.grants import Grants
from apkg_tools.manifest.network import allows_more
from apkg_tools.manifest.overrides import apply_overrides, read_grants
from par_supervisor.store.agents import AgentRecord, Package
from par_wire.errors import AgentError

_SCHEDULED_IDLE_TIMEOUT = 1.0


@dataclass(frozen=True)
class Revision:
    package: Package
    manifest: Manifest  # The package's, with the operator's overrides.
    secrets: Mapping[str, str]
    grants: Grants
    operator_set_network: bool = False  # Only then may its names lead to private addresses.
    operator_variables: Collection[str] = ()  # Those of `environment` that overrides set.

    @property
    def idle_timeout(self) -> float | None:
        """A scheduled agent keeps no process between firings, unless it asks to."""
        scheduled = self.manifest.mode == "scheduled"
        return self.manifest.idle_timeout or (_SCHEDULED_IDLE_TIMEOUT if scheduled else None)

    @classmethod
    def of(cls, record: AgentRecord, secrets: Mapping[str, str]) -> Self:
        manifest = configured(record.package.manifest, record.overrides)
        variables = {k: it for k, it in record.overrides.items() if k.startswith("environment")}
        given = configured(manifest.model_copy(update={"environment": {}}), variables).environment
        return cls(
            record.package,
            manifest,
            secrets,
            granted(record.overrides),
            "network" in record.overrides,
            tuple(given),
        )

    def reaches_more_than(self, newer: "Revision") -> bool:
        old, new = self.manifest.network, newer.manifest.network
        lost_trust = self.operator_set_network and not newer.operator_set_network
        return allows_more(old, new) or (lost_trust and bool(old) and new is not True)

    def within(self, newer: "Revision") -> Self:
        """This revision, with the newer one's `network` and `model` where its own give more."""
        narrowed: dict[str, object] = {}
        if self.reaches_more_than(newer):
            narrowed["network"] = newer.manifest.network
        if self.manifest.model is True:
            narrowed["model"] = newer.manifest.model
        return replace(self, manifest=self.manifest.model_copy(update=narrowed))

    def exceeds(self, newer: "Revision") -> bool:
        """Whether its workers hold access that `newer` lacks. Only their end takes that away."""
        if self.reaches_more_than(newer):
            return True
        if self.manifest.model is True and newer.manifest.model is not True:
            return True  # They hold the real keys.
        kept = set(newer.grants.mounts.values())
        return any(kept.isdisjoint((old, f"{old}:rw")) for old in self.grants.mounts.values())


def configured(manifest: Manifest, overrides: Mapping[str, str]) -> Manifest:
    with _as_invalid_config():
        return apply_overrides(manifest, overrides) if overrides else manifest


def granted(overrides: Mapping[str, str]) -> Grants:
    with _as_invalid_config():
        return read_grants(overrides)


@contextlib.contextmanager
def _as_invalid_config() -> Iterator[None]:
    try:
        yield
    except PackageError as error:
        raise AgentError("invalid_config", str(error), 422) from None
