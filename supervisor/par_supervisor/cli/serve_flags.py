"""The flags of `par-supervisor serve`: one for each field of Settings."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from apkg_tools.parsing.units import format_duration, format_size, parse_duration, parse_size
from par_supervisor.core.pod import parse_pod
from par_supervisor.core.settings import Settings
from par_wire.spec import GRPC_PORT_OFFSET


class _Quantity(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


class _Listed(click.types.StringParamType):
    """In a variable, a repeatable flag's values are separated by commas."""

    envvar_list_splitter = ","


_SIZE = _Quantity("size", parse_size)
_TIME = _Quantity("time", parse_duration)
_PORT = click.IntRange(1, 65535)
_COUNT = click.IntRange(1)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_FLAGS: dict[str, tuple[Any, str]] = {
    "host": (str, "The address to listen on. On any but loopback, every call needs a token."),
    "port": (_PORT, "The public HTTP port."),
    "grpc_port": (_PORT, "The public gRPC port.  [default: PORT+10000]"),
    "data_dir": (click.Path(path_type=Path, readable=False), "Where everything is kept."),
    "worker_port_base": (
        click.IntRange(1, 65535 - GRPC_PORT_OFFSET),
        "Workers take HTTP ports from here up, and gRPC ports 10000 above.",
    ),
    "packages": (
        _Listed(),
        "A package, agent folder, folder of either, or URL. Files are watched.",
    ),
    "bundled": (str, "The shipped agents to serve: all, none, or NAME,NAME."),
    "log_format": (
        click.Choice(["text", "json"]),
        "With json, the log also has each call and all that agents print, with request ids.",
    ),
    "require_auth": (bool, "Ask for a token on loopback too."),
    "isolation": (
        click.Choice(["strict", "auto", "best-effort"]),
        "Where the kernel can't confine: start no worker; warn, and refuse interpreter code; "
        "or run all.",
    ),
    "tls_cert": (_FILE, "A PEM certificate chain for both public ports."),
    "tls_key": (_FILE, "The certificate's private key."),
    "public_url": (str, "The URL by which clients reach PAR, if it is behind a proxy."),
    "allowed_host": (_Listed(), "A further Host name to accept where no token is needed."),
    "trust_key": (_Listed(), "A public key file. With any, only packages they signed deploy."),
    "pass_env": (_Listed(), "A variable that agents may use in `environment` or `secrets`."),
    "allow_source_builds": (bool, "Build dependencies that have no wheel. Builds run unconfined."),
    "pod": (_Quantity("json", parse_pod), "Set by the Kubernetes operator, for its pods."),
    "max_body": (_SIZE, "The largest body of a call."),
    "max_body_memory": (
        _SIZE,
        "The total size of the large bodies held at once. Never less than --max-body.",
    ),
    "max_in_flight": (_COUNT, "Calls in flight per agent, past which callers get 429."),
    "max_call_depth": (_COUNT, "How deep agents' calls to agents may nest."),
    "max_package": (_SIZE, "The largest package."),
    "max_unpacked": (_SIZE, "The largest package, unpacked."),
    "max_files": (_COUNT, "The most files in a package."),
    "max_manifest": (_SIZE, "The largest agent.yaml."),
    "max_log": (_SIZE, "How much of each agent's log is kept."),
    "start_timeout": (_TIME, "How long a worker may take to become ready."),
    "wait_timeout": (_TIME, "How long a call waits for an agent that is starting."),
    "drain_timeout": (_TIME, "How long calls in flight may go on after a stop."),
    "upgrade_timeout": (_TIME, "How long streams and WebSockets may go on after an upgrade."),
    "client_timeout": (
        _TIME,
        "How long an HTTP client may send none of its body, or read none of its reply.",
    ),
    "hang_grace": (
        _TIME,
        "How long past its `timeout` a worker may be stuck before it is replaced.",
    ),
    "max_restarts": (click.IntRange(0), "Restarts within the window before an agent is failed."),
    "restart_window": (_TIME, "The window for --max-restarts."),
    "max_backoff": (_TIME, "The longest delay before a restart."),
    "max_concurrent_runs": (_COUNT, "Runs under way at once, for each replica of an agent."),
    "max_queued_runs": (_COUNT, "Runs waiting per agent, past which a new one gets 429."),
    "max_run_events": (_SIZE, "How much of each run's events is kept; the oldest go first."),
    "max_stored_runs": (_COUNT, "How many ended runs are kept."),
    "max_run_storage": (
        _SIZE,
        "The size of the ended runs that are kept, and of each agent's queue.",
    ),
    "run_retention": (_TIME, "How long an ended run is kept."),
    "cancel_grace": (_TIME, "How long a cancelled run may go on before its worker is replaced."),
    "run_retries": (
        click.IntRange(0),
        "Retries of a failed topic delivery, and automatic resumes after a crash.",
    ),
    "retry_delay": (_TIME, "The delay before the first such retry. It doubles each time."),
}
_METAVARS = {
    **dict.fromkeys(("port", "grpc_port", "worker_port_base"), "PORT"),
    **dict.fromkeys(("allowed_host", "pass_env"), "NAME"),
    "host": "ADDRESS",
    "packages": "FILE|DIR|URL",
    "bundled": "NAMES",
    "public_url": "URL",
    "trust_key": "FILE",
}


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    defaults = Settings()
    for name, (kind, text) in reversed(_FLAGS.items()):
        default = getattr(defaults, name)
        if kind is _SIZE or kind is _TIME:
            shown = format_size(default) if kind is _SIZE else format_duration(default)
            text += f"  [default: {shown}]"
        elif isinstance(default, tuple):
            text += " Repeatable."
        command = click.option(
            f"--{name.replace('_', '-')}",
            type=kind,
            metavar=_METAVARS.get(name) or ("N" if isinstance(kind, click.IntRange) else None),
            default=default,
            envvar=f"PAR_{name.upper()}",
            is_flag=kind is bool,
            multiple=isinstance(default, tuple),
            show_default=bool(default) and not isinstance(kind, _Quantity),
            help=text,
        )(command)
    return command
