"""Stands in for the `docker` client: logs each command, and runs `run`'s program uncontained."""

import json
import os
import sys
from pathlib import Path


def main(state, arguments):
    recipe = sys.stdin.read() if arguments[0] == "build" else None
    with (state / "commands").open("a") as log:
        print(json.dumps({"arguments": arguments, "recipe": recipe}), file=log)
    if (state / f"fail-{arguments[0]}").exists():
        sys.exit(f"the stand-in refuses `{arguments[0]}`")
    if arguments[0] in ("build", "pull"):
        (state / "image").touch()
    elif arguments[0] == "image" and not (state / "image").exists():
        sys.exit("No such image")
    elif arguments[0] == "run":
        variables = (word.split("=", 2)[1:] for word in arguments if word.startswith("--env="))
        program = arguments[arguments.index("--entrypoint=python") + 2 :]
        os.execve(sys.executable, [sys.executable, *program], dict(variables))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
