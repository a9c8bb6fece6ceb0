"""The new supervisor's side of a reload: it takes the old one's state, or says why it can't."""

import asyncio
import logging
import os
import socket
import traceback
from importlib.metadata import version
from typing import Any, NoReturn, Self

from par_supervisor.core.errors import CannotServe
from par_supervisor.core.handover import FORMAT
from par_supervisor.core.logs import configure_logging
from par_supervisor.reload import channel
from par_worker.sandbox.marks import die_with_parent


class Predecessor:
    """Until `receive`, this process's output goes to a file that the old one reads if it fails."""

    def __init__(self, keeper: int, end: int, stdout: int, stderr: int) -> None:
        self.keeper = keeper
        self.state: dict[str, Any] = {}
        self._channel = socket.socket(fileno=end)
        self._channel.set_inheritable(False)
        self._streams = {1: stdout, 2: stderr}
        self._explanation = os.dup(2)
        die_with_parent(keeper)

    @classmethod
    def of_this_process(cls) -> Self | None:
        given = os.environ.pop(channel.VARIABLE, None)
        return cls(*map(int, given.split(",")[:4])) if given else None

    def receive(self, log_format: str) -> None:
        """From its return until `commit`, the old one serves nothing: be quick, and never await."""
        for number, real in self._streams.items():
            os.dup2(real, number)
            os.close(real)
        logging.root.handlers.clear()
        configure_logging(log_format)
        # It comes before every task, since one could act on workers that are not yet ours.
        early = RuntimeError("The loop ran before the reload was committed.")
        self._guard = asyncio.get_running_loop().call_soon(self.fail, early)
        self._channel.sendall(channel.READY)
        self.state = channel.receive(self._channel)
        if self.state["format"] > FORMAT:
            raise CannotServe("The installed PAR is older than the one that runs. Restart instead.")

    def commit(self, code: str) -> None:
        """Returns once the old one has let go of everything."""
        answer = {"pid": os.getpid(), "version": version("par-supervisor"), "code": code}
        channel.send(self._channel, answer)
        channel.read_exactly(self._channel, len(channel.GO))
        self._channel.close()
        self._guard.cancel()
        os.close(self._explanation)

    def fail(self, error: BaseException) -> NoReturn:
        """Exit with no clean-up, since the workers and the folder are still the old one's."""
        try:
            expected = isinstance(error, CannotServe | SystemExit)
            text = str(error) if expected else "".join(traceback.format_exception(error))
            os.write(self._explanation, text.encode(errors="replace"))
        finally:
            os._exit(1)
