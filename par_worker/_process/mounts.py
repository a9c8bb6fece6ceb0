"""Opens a worker's host folders for its policy. It runs before confinement."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from par_wire.spec import Mount
from par_worker.sandbox import Policy


@contextlib.contextmanager
def with_mounts(policy: Policy, mounts: Sequence[Mount]) -> Iterator[Policy]:
    """The policy with these folders added.

    Each is granted by descriptor, so a link that was put in its path after the supervisor's
    check can't lead the grant elsewhere.
    """
    read, write = list(policy.read), list(policy.write)
    with contextlib.ExitStack() as stack:
        for mount in mounts if sys.platform == "linux" else ():
            descriptor = os.open(mount.path, os.O_PATH | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            opened = f"/proc/self/fd/{descriptor}"
            if os.readlink(opened) != mount.path:
                raise SystemExit(f"mounts.{mount.name}: {mount.path} moved as the agent started.")
            (write if mount.writable else read).append(opened)
        yield replace(policy, read=read, write=write)
