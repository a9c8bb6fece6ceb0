"""Starts a manifest's command. It inherits the worker's confinement, limits and output."""

import errno
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from par_wire.spec import WorkerSpec
from par_worker._exports.loading import LoadError
from par_worker._program.process import ProcessGroup, Program
from par_worker.sandbox.marks import die_with_parent

_PORT = re.compile(r"\$(PORT\b|\{PORT\}|\(PORT\))")


def start_command(
    words: Sequence[str], spec: WorkerSpec, variables: Mapping[str, str], **pipes: Any
) -> tuple[Program, subprocess.Popen[bytes]]:
    """Call it while the worker has one thread. `variables` add to the worker's own."""
    environment = {**os.environ, **variables}
    if os.path.isdir(tools := os.path.join(spec.package, "node_modules", ".bin")):
        environment["PATH"] = os.pathsep.join([tools, *os.get_exec_path(environment)])
    name, *arguments = (_PORT.sub(environment.get("PORT", r"\g<0>"), word) for word in words)
    program = _find(name, spec.package, environment.get("PATH", os.defpath))
    group = ProcessGroup()
    try:
        child = subprocess.Popen(
            [program, *arguments],
            env=environment,
            process_group=group.id,
            preexec_fn=partial(die_with_parent, os.getpid()),
            **{"stdin": subprocess.DEVNULL, **pipes},
        )
    except OSError as error:
        raise LoadError(f"{name} can't be run: {error.strerror}. {_advice(error)}") from None
    return Program(f"`{name}`", group, child.wait), child


def _find(name: str, package: str, path: str) -> str:
    """A name with a slash is the package's file, wherever the program will work."""
    if "/" in name:
        if not os.path.isfile(program := os.path.normpath(os.path.join(package, name))):
            place = "This machine" if os.path.isabs(name) else "The package"
            raise LoadError(f"{place} has no file {name}. Add it, or correct the command.")
        return program
    if found := shutil.which(name, path=path):
        return found
    fix = "Install it on the PATH of the supervisor, or add the dependency that provides it."
    if os.path.isfile(os.path.join(package, name)):
        fix = f"For the package's own file, write ./{name}, or name its interpreter first."
    elif " " in name:
        fix = "In a list, give each word as an item of its own, like [node, server.js]."
    raise LoadError(f"There is no program {name!r} on PATH ({path}). {fix}")


def _advice(error: OSError) -> str:
    if error.errno == errno.EACCES:
        return (
            "Make it executable with `chmod +x`. A program outside the package and the system's "
            "folders must be on the PATH of the supervisor, and be named without its folder."
        )
    return (
        "A script must start with a `#!` line that names an installed interpreter, and have Unix "
        "line ends. A binary must be built for this machine."
    )
