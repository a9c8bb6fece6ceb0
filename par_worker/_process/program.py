"""Starts the process in which an agent serves by itself, and tells it where to listen."""

import os
import socket

from apkg_tools.manifest import Manifest
from par_wire.spec import GRPC_PORT_OFFSET, WorkerSpec
from par_worker._process.entrypoint import fork_entrypoint
from par_worker._program.command import start_command
from par_worker._program.outbound import OutboundCalls
from par_worker._program.process import Program


def start_program(
    spec: WorkerSpec, manifest: Manifest, link: socket.socket | None, outbound: OutboundCalls
) -> Program:
    assert spec.inner_port is not None
    port, grpc_port = str(spec.inner_port), str(spec.inner_port + GRPC_PORT_OFFSET)
    variables = {"PAR_HTTP_PORT": port, "PAR_GRPC_PORT": grpc_port}
    if manifest.main:
        # Released entrypoints may have their own use for these names.
        unused = {
            name: value for name, value in outbound.variables.items() if name not in os.environ
        }
        private = [outbound.listener, *filter(None, [link])]
        return fork_entrypoint(spec, manifest.main, variables | unused, private)
    variables |= {"PORT": port, "HOST": spec.environment.get("HOST", "127.0.0.1")}
    return start_command(manifest.command, spec, variables | outbound.variables)[0]
