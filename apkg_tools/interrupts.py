"""Starts a program so that Ctrl+C ends it quietly at any moment, its imports included.

Until `run_program` is called, Ctrl+C prints a traceback. So this module imports next to nothing.
"""

import os
import signal
import sys

INTERRUPTED = 128 + signal.SIGINT


def run_program(module: str) -> None:
    """Import the module and call its `main`."""
    interrupted = False

    def unwind(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def on_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        # Exit here, as Python only prints an interrupt raised in a finalizer, and carries on.
        if unraisable.exc_type is KeyboardInterrupt:
            os._exit(INTERRUPTED)
        sys.__unraisablehook__(unraisable)

    sys.unraisablehook = on_unraisable
    try:
        # A shell starts a background job with SIGINT ignored, and that must stay so.
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
            signal.signal(signal.SIGINT, unwind)
        __import__(module, fromlist=["main"]).main()
    except BaseException as error:
        # An interrupted import can surface as another error, such as ImportError or RuntimeError.
        if isinstance(error, KeyboardInterrupt) or (interrupted and isinstance(error, Exception)):
            sys.exit(INTERRUPTED)
        raise
