"""What the supervisor tells a new worker. Standard library only: it is read before confinement."""

import json
import signal
import socket
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

# Of the whole contract. It rises only with a change that the other side could not ignore.
VERSION = 1
EXIT_LOAD_FAILED = 3
EXIT_WRONG_TEMPLATE = 4  # Its template may have loaded what this version would not.
EXIT_PORT_TAKEN = 98
GRPC_PORT_OFFSET = 10_000
# Under /agents/NAME, the supervisor answers these itself.
PROTOCOL_PATHS = ("/mcp", "/a2a", "/.well-known/agent-card.json")
MOUNT_PREFIX = "PAR_MOUNT_"
# A worker that gets this signal prints the stack of each thread.
STACK_SIGNAL = signal.SIGUSR2


@dataclass(frozen=True)
class CallLimits:
    body: int = 100 * 2**20
    in_flight: int = 1024
    call_depth: int = 16


@dataclass(frozen=True)
class Mount:
    """A host folder that the operator has granted. Its path holds no link."""

    name: str
    path: str
    writable: bool


@dataclass(frozen=True)
class RuntimePython:
    """How to start the supervisor's own Python, which has all of PAR's libraries."""

    executable: str
    variables: dict[str, str]


@dataclass(frozen=True)
class WorkerSpec:
    manifest: dict[str, Any]
    package: str
    workspace: str
    temp: str
    environment: dict[str, str]
    http_port: int
    grpc_port: int
    isolation: str = "auto"
    host: str = "127.0.0.1"
    limits: CallLimits = field(default_factory=CallLimits)
    secrets: list[str] = field(default_factory=list)
    # Where a command or a self-serving entrypoint listens; its gRPC port is GRPC_PORT_OFFSET above.
    inner_port: int | None = None
    # The rest is set only under a supervisor.
    version: int = VERSION
    capabilities: list[str] = field(default_factory=list)
    supervisor_pid: int = 0
    ticket_key: str | None = None
    sockets: str | None = None
    peer_sockets: str | None = None
    broker: str | None = None
    routed: bool = False  # Whether the broker makes its connections, and redirects its ports.
    sealed: bool = False  # Whether it has no other way to the network.
    virtualenv: str | None = None
    layered: bool = False  # Whether that has only the agent's built parts, above its libraries.
    has_plugins: bool = False  # Whether those parts have entry points other than scripts.
    runtime_python: RuntimePython | None = None  # Set with `virtualenv`.
    snapshot: str | None = None  # See snapshot.py.
    readable: list[str] = field(default_factory=list)
    mounts: list[Mount] = field(default_factory=list)
    mark: int = 0
    join_files: list[str] = field(default_factory=list)
    # Seconds after which the worker gives up on its program, and says why.
    start_timeout: float | None = None
    # Whether the agent's code runs in a program beside the worker, and none of it in the worker.
    runs_program: bool = False
    # Whether it is a fork of a template that has its libraries loaded.
    forked: bool = False
    # Those of `environment` that such a template must not have.
    private_variables: list[str] = field(default_factory=list)
    record_imports: bool = False  # Whether it is to send `Imported`.
    known_imports: dict[str, list[int]] = field(default_factory=dict)  # As another version sent.

    def to_line(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        given = json.loads(line)
        if problem := version_mismatch(given.get("version")):
            raise SystemExit(problem)
        known = {each.name: given[each.name] for each in fields(cls) if each.name in given}
        known["limits"] = CallLimits(**given["limits"])
        known["mounts"] = [Mount(**mount) for mount in given.get("mounts", ())]
        if python := given.get("runtime_python"):
            known["runtime_python"] = RuntimePython(**python)
        return cls(**known)


@dataclass(frozen=True)
class TemplateSpec:
    """For a template that loads `modules`. Fields that `WorkerSpec` has too mean the same."""

    modules: list[str]
    virtualenv: str | None
    variables: dict[str, str]
    temp: str
    readable: list[str]
    for_forks: list[str]  # Folders that its forks will write to.
    mounts: list[Mount]
    peer_sockets: str
    broker: str
    routed: bool
    sealed: bool
    snapshot: str | None
    supervisor_pid: int
    mark: int
    join_files: list[str]

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        given = json.loads(text)
        return cls(**given | {"mounts": [Mount(**mount) for mount in given["mounts"]]})


def version_mismatch(theirs: object) -> str | None:
    if theirs == VERSION:
        return None
    return (
        f"The other side speaks version {theirs} of the worker contract, and this one {VERSION}. "
        "PAR was probably upgraded while it ran: restart the supervisor."
    )


def mount_variable(name: str) -> str:
    return MOUNT_PREFIX + name.upper().replace("-", "_")


def http_socket(folder: str) -> str:
    return f"{folder}/http"


def grpc_socket(folder: str) -> str:
    return f"{folder}/grpc"


def ports_free(http_port: int) -> bool:
    """Whether a worker could bind this port and its gRPC twin right now."""
    return port_free(http_port) and port_free(http_port + GRPC_PORT_OFFSET)


def port_free(port: int) -> bool:
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("127.0.0.1", port))
    except OSError:
        return False
    return True
