"""Takes the public HTTP socket from systemd. See sd_listen_fds(3)."""

import contextlib
import os
import socket

from par_supervisor.core.errors import CannotServe

_FIRST_DESCRIPTOR = 3


def activated_socket() -> socket.socket | None:
    """None unless systemd has passed one to this very process."""
    pid, count, _ = (os.environ.pop(f"LISTEN_{name}", "") for name in ("PID", "FDS", "FDNAMES"))
    if pid != str(os.getpid()) or count in ("", "0"):
        return None
    with contextlib.suppress(OSError):
        given = socket.socket(fileno=_FIRST_DESCRIPTOR)
        given.set_inheritable(False)
        is_tcp = given.family in (socket.AF_INET, socket.AF_INET6)
        if count == "1" and is_tcp and given.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            return given
        given.close()
    raise CannotServe(
        "PAR takes one listening TCP socket from systemd, for HTTP. Give the socket unit one "
        "ListenStream=ADDRESS:PORT, and no Accept=yes."
    )
