"""What agents must have in common to share a template."""

import os
from dataclasses import asdict, dataclass

from par_supervisor.core.settings import Settings
from par_supervisor.environments.environment import Environment, key_of
from par_supervisor.store.revision import Revision
from par_supervisor.workers.variables import path_variables, shared_variables
from par_wire.spec import Mount


@dataclass(frozen=True)
class Access:
    """What a start's grants come to. They are resolved once, for its template and its worker."""

    mounts: list[Mount]
    routed: bool
    sealed: bool


@dataclass(frozen=True)
class Kind:
    """A fork can't change any of these, or a library may have read them before the fork."""

    environment: Environment
    """Without the layer that has a version's own code."""
    variables: dict[str, str]
    access: Access
    key: str
    private: list[str]
    """The agent's other variables, which only its forks get. They are no part of the key."""

    @classmethod
    def of(
        cls, revision: Revision, environment: Environment, settings: Settings, access: Access
    ) -> "Kind":
        plugins = ["plugins"] if environment.has_plugins else []  # Libraries may load otherwise.
        environment = environment.libraries or environment
        variables, private = shared_variables(revision, settings)
        variables = path_variables(environment) | variables
        folders = [(asdict(mount), os.stat(mount.path).st_ino) for mount in access.mounts]
        network = access.routed, access.sealed
        # By inode too, since a template can't reach a folder that was made again.
        trees = filter(None, (environment.path, environment.runtime))
        place = [(tree, tree.stat().st_ino) for tree in trees], environment.python
        key = key_of([repr((place, sorted(variables.items()), folders, network)), *plugins])
        return cls(environment, variables, access, key, private)
