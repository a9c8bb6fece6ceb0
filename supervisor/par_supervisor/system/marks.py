"""Hands out the marks by which every descendant of a worker, or of this supervisor, is found."""

from par_supervisor.core.errors import CannotServe
from par_worker.sandbox.marks import kill_marked, set_mark

_SERIAL_BITS = 32


class Marks:
    """A mark is the data folder's identity followed by a serial number."""

    def __init__(self, identity: int) -> None:
        self._identity = identity
        self.last_serial = 0
        try:
            # The highest serial, since a child can only lower the mark that it inherits.
            set_mark((identity + 1 << _SERIAL_BITS) - 1)
        except ValueError:
            raise CannotServe(
                "PAR tracks processes by their file-lock limit, and it is capped here. "
                "Start PAR with `ulimit -x unlimited` (LimitLOCKS=infinity under systemd)."
            ) from None

    def next(self) -> tuple[int, int]:
        """A serial number and its mark."""
        serial = self.last_serial = self.last_serial + 1
        return serial, self._identity << _SERIAL_BITS | serial

    def next_for_template(self) -> tuple[int, int]:
        """A mark above every worker's, since a fork's mark can only be lowered."""
        serial, _ = self.next()
        return serial, (self._identity + 1 << _SERIAL_BITS) - 1 - serial

    def kill_all(self) -> None:
        """End whatever any supervisor of this data folder has started and left."""
        kill_marked(lambda mark: mark >> _SERIAL_BITS == self._identity)
