"""An agent that serves by itself, in a process beside the worker: `command`, or an entrypoint."""
