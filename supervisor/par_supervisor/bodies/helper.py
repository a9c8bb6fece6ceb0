"""The helper process: calls each function that it is sent, until its socket closes."""

import gc
import os
import pickle
import socket
import sys
from typing import BinaryIO


def serve_one(stream: BinaryIO) -> None:
    function, arguments = pickle.load(stream)
    outcome: tuple[object, Exception | None]
    try:
        outcome = function(*arguments), None
    except Exception as error:
        # Decoding errors keep the whole text, which would be sent back with them.
        bulky = isinstance(error, UnicodeError) or hasattr(error, "doc")
        outcome = None, ValueError(str(error)) if bulky else error.with_traceback(None)
    pickle.dump(outcome, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def main() -> None:
    os.nice(5)  # Calls to agents come first.
    gc.disable()  # JSON has no cycles, and collections would take most of the time.
    try:
        with socket.socket(fileno=int(sys.argv[1])).makefile("rwb") as stream:
            while True:
                serve_one(stream)  # type: ignore[arg-type]
                gc.collect(0)
    except (EOFError, OSError, pickle.UnpicklingError):
        pass  # The supervisor has closed the socket, or has ended.


if __name__ == "__main__":
    main()
