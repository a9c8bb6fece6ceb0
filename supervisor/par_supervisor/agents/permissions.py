"""What one version of an agent may do, as its status shows it."""

from typing import Literal

from pydantic import BaseModel, Field

from par_supervisor.store.revision import Revision


class Permissions(BaseModel):
    calls: list[str]
    secrets: list[str]
    model: bool | Literal["gateway"]
    network: bool | list[str]
    dependencies: list[str] = Field(description="As listed, less any URL. A lock adds others.")
    installs: bool
    anonymous: bool
    cors: list[str]
    public: list[str]
    mounts: dict[str, str]


def permissions_of(revision: Revision) -> Permissions:
    manifest = revision.manifest
    return Permissions(
        calls=manifest.calls,
        secrets=manifest.secrets,
        model=manifest.model,
        network=manifest.network,
        # A URL may hold a password.
        dependencies=[each.partition("@")[0].strip() for each in manifest.dependencies],
        installs=manifest.installs,
        anonymous=revision.grants.anonymous,
        cors=revision.grants.cors,
        public=revision.grants.public,
        mounts=revision.grants.mounts,
    )
