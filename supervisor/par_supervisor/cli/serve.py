"""`par-supervisor serve`."""

import logging
import os
import shlex
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from apkg_tools.command_line import examples
from par_supervisor.core.errors import CannotServe
from par_supervisor.core.flags import flags_of
from par_supervisor.core.logs import configure_logging
from par_supervisor.core.settings import Settings, authority, is_loopback, is_web_url
from par_supervisor.system.activation import activated_socket
from par_worker import sandbox

if TYPE_CHECKING:
    from par_supervisor.api.dependencies import Services


@click.command(
    params=list(flags_of(Settings())),
    epilog=examples(
        "par-supervisor serve",
        "par-supervisor serve --port 9000 --data-dir data --packages my-agent",
        "MODEL_ENDPOINTS=http://127.0.0.1:11434/v1 MODEL_NAME=my-model par-supervisor serve",
    ),
)
def serve(**flags: Any) -> None:
    """Run the supervisor until Ctrl+C or SIGTERM.

    Every flag is also a variable: --max-body is PAR_MAX_BODY. PAR_ADMIN_TOKEN sets the admin
    token; otherwise one is made and kept in the data folder.
    """
    flags["trust_key"] = tuple(map(Path, flags["trust_key"]))
    settings = Settings(**flags)
    signal.signal(signal.SIGUSR2, lambda *_: None)  # Until there is something to reload.
    arguments = sys.argv[1:]
    try:
        listener = activated_socket()
    except CannotServe as error:
        raise click.ClickException(str(error)) from None
    if listener is not None:  # Its address also decides whether calls need a token.
        host, port = listener.getsockname()[:2]
        settings = replace(settings, host=host, port=port)
        arguments += ["--host", host, "--port", str(port)]
    _check(settings)
    configure_logging(settings.log_format)
    _warn(settings)
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Imported here, so that the other commands start quickly.
    import uvloop

    from par_supervisor.reload.successor import Invocation
    from par_supervisor.server import Supervisor

    try:
        uvloop.run(
            Supervisor(settings, Invocation(arguments, dict(os.environ)), _announce).run(listener)
        )
    except CannotServe as error:
        raise click.ClickException(str(error)) from None


def _check(settings: Settings) -> None:
    if (settings.tls_cert is None) != (settings.tls_key is None):
        raise click.UsageError("Give both --tls-cert and --tls-key.")
    if settings.public_grpc_port > 65535:
        raise click.UsageError("--port is too high for a gRPC port 10000 above. Give --grpc-port.")
    if settings.public_url and not is_web_url(settings.public_url):
        raise click.UsageError("--public-url must look like https://agents.example.com.")
    try:
        gaps = sandbox.support().missing
    except ValueError as error:  # A typo in PAR_DISABLE_KERNEL_FEATURES.
        raise click.UsageError(str(error)) from None
    if settings.deny_network and (gap := sandbox.network_gap()):
        raise click.ClickException(f"This machine can't enforce --deny-network. {gap}")
    if gaps and settings.isolation == "strict":
        raise click.ClickException(
            f"--isolation strict could start no worker on this machine. {' '.join(gaps)} "
            "Use --isolation auto to accept that, or see: par-supervisor doctor"
        )


def _warn(settings: Settings) -> None:
    log = logging.getLogger("par")
    for gap in sandbox.support().missing:
        log.warning("Workers can't be fully confined: %s See: par-supervisor doctor", gap)
    if not is_loopback(settings.host) and not settings.tls_cert and not settings.public_url:
        log.warning("Tokens will cross the network in the clear. Use --tls-cert, or a TLS proxy.")
    if settings.open_mode and settings.public_url:
        log.warning("Whoever reaches --public-url can call every agent. Add --require-auth.")


def _announce(services: "Services") -> None:
    settings = services.settings
    lines = [
        f"PAR is ready at {settings.local_url} (the dashboard; API docs at /docs), "
        f"with gRPC on {authority(settings.host, settings.public_grpc_port)}.",
        f"Data folder: {services.data.root}",
    ]
    if settings.log_format == "json":
        logging.getLogger("par").info(lines[0])
        return
    if example := _example_call(services):
        lines += ["Call an agent:", f"  {example}"]
    lines += ["Deploy your own:", "  apkg init my-agent && par-supervisor deploy my-agent"]
    click.echo("\n".join(lines))


def _example_call(services: "Services") -> str | None:
    """A curl line for the first export of the operator's own that needs no input."""
    token = "" if services.settings.open_mode else ' -H "Authorization: Bearer $PAR_TOKEN"'
    for name, agent in sorted(services.fleet.agents.items()):
        for export in agent.catalogue.public if agent.workers and not agent.record.bundled else ():
            if not export["input_schema"].get("required"):
                url = f"{services.settings.local_url}/agents/{name}/exports/{export['name']}"
                return f"curl{token} {shlex.quote(url)} -d '{{}}'"
    return None
