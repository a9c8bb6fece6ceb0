"""Where a confined session goes on, once it has become the Python of its own environment."""

import os
import socket
import sys

from par_python_exec.program import semaphores, signals
from par_python_exec.program.child import CHANNEL, new_notebook
from par_python_exec.program.serve import serve


def main() -> None:
    os.set_inheritable(CHANNEL, False)
    semaphores.keep_in_private_memory()
    if sys.argv[2] == "1":
        signals.send_through_worker(CHANNEL)
    sys.argv[:] = [""]
    sys.path.insert(0, folder := os.getcwd())
    serve(socket.socket(fileno=CHANNEL), new_notebook(), folder)
    os._exit(0)
