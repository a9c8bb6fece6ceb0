"""What a confined process may reach."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """Paths that don't exist when the policy is applied are not granted."""

    read: Sequence[str]
    """Files and trees it may read and execute."""
    write: Sequence[str]
    """Files and trees it may do anything with."""
    network: bool = True
    """False denies outgoing connections; `deny_sockets()` then denies new listeners too."""
    sockets: Sequence[str] = ()
    """Folders whose Unix sockets it may connect to."""
    shared_memory: bool = True
    """Whether it may use /dev/shm, which multiprocessing's locks need and others share."""
    broker: str | None = None
    """A `Broker`'s socket. Without one, changing a file's mode or times does nothing."""
