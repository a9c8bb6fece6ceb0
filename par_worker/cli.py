"""The `par-worker` command: one agent, with no supervisor."""

import os
from collections.abc import Callable
from pathlib import Path

import click

from apkg_tools.command_line import Program, examples
from apkg_tools.manifest import Manifest
from apkg_tools.manifest.variables import fill_variables
from apkg_tools.parsing.python_versions import shown_range
from apkg_tools.project.python import is_running
from apkg_tools.reader import Draft
from par_wire.spec import GRPC_PORT_OFFSET, WorkerSpec, port_free, ports_free

Command = Callable[..., None]
_MODEL_KEYS = ("MODEL_API_KEYS", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "MCP_TOKENS")


def _address_options(command: Command) -> Command:
    host = click.option(
        "--host",
        default="127.0.0.1",
        show_default=True,
        help="The address to listen on. Whoever reaches it can call, with no token.",
    )
    port = click.option(
        "--port",
        type=click.IntRange(1, 65535 - GRPC_PORT_OFFSET),
        default=8001,
        envvar="PAR_HTTP_PORT",
        show_default=True,
        help="The HTTP port; or set PAR_HTTP_PORT.",
    )
    grpc_port = click.option(
        "--grpc-port",
        type=click.IntRange(1, 65535),
        envvar="PAR_GRPC_PORT",
        help="The gRPC port; or set PAR_GRPC_PORT.  [default: PORT+10000]",
    )
    return host(port(grpc_port(command)))


@click.group(cls=Program, epilog=examples("apkg init my-agent", "par-worker serve my-agent"))
@click.version_option(package_name="par-supervisor", prog_name="par-worker")
def main() -> None:
    """Run one agent without a supervisor. `par-worker COMMAND --help` explains each command."""


@main.command(
    epilog=examples(
        "par-worker serve my-agent --port 8001",
        'curl http://127.0.0.1:8001/exports/greet -d \'{"name": "Ada"}\'',
    )
)
@click.argument(
    "folder",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder with agent.yaml. `apkg init DIR` makes one.",
)
@_address_options
@click.option(
    "--workspace",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="WORKSPACE_PATH",
    help="The agent's lasting folder.  [default: DIR/.par-workspace]",
)
def serve(
    folder: Path, host: str, port: int, grpc_port: int | None, workspace: Path | None
) -> None:
    """Serve the agent in DIR over HTTP and gRPC.

    It runs in this Python environment, unconfined: install its dependencies first.
    """
    folder = folder.resolve()
    draft = Draft(folder)
    loaded = draft.finish()
    manifest = loaded.manifest
    workspace = (workspace or folder / ".par-workspace").resolve()
    own = {"WORKSPACE_PATH": str(workspace), "AGENT_CODE_PATH": str(folder)}
    own |= {"AGENT_NAME": manifest.name, "AGENT_MODE": manifest.mode, "PAR_MODE": "standalone"}
    how_to_set = "Run `export {name}=...` first"
    environment = fill_variables(manifest.environment, os.environ | own, how_to_set)
    notes = [
        f"The secret {name} is not set. Run `export {name}=...` first."
        for name in manifest.secrets
        if name not in os.environ and name not in environment
    ]
    if not is_running(draft.python):
        notes.append(f"It asks for Python {shown_range(draft.python)}. Run this with that Python.")
    if manifest.model == "gateway":
        from par_worker.model.standalone import sdk_variables

        environment |= sdk_variables(os.environ | environment)
        notes.append("With no gateway here, it holds the real keys. Budgets bind only ctx.model.")
    for warning in (*loaded.warnings, *notes):
        click.echo(f"Warning: {warning}", err=True)
    temp = workspace / ".par"
    try:
        temp.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.ClickException(
            f"The workspace {workspace} can't be used: {error.strerror}. "
            "Choose another with --workspace."
        ) from None
    spec = WorkerSpec(
        manifest=manifest.model_dump(mode="json"),
        package=str(folder),
        workspace=str(workspace),
        temp=str(temp),
        environment=environment,
        host=host,
        http_port=port,
        grpc_port=grpc_port or port + GRPC_PORT_OFFSET,
        inner_port=_inner_port(manifest, port),
        runs_program=manifest.runs_program,
        isolation=os.environ.get("PAR_ISOLATION", "auto"),
        secrets=[os.environ[name] for name in manifest.secrets if name in os.environ],
    )
    _run(spec, f"{manifest.name} {manifest.version}")


@main.command(
    epilog=examples("AGENT_CODE_PATH=workflow.yaml WORKSPACE_PATH=work par-worker workflow")
)
@_address_options
def workflow(host: str, port: int, grpc_port: int | None) -> None:
    """Run a workflow from variables alone, with no agent.yaml.

    \b
    AGENT_NAME       Its name. Default: workflow
    AGENT_CODE_PATH  The workflow's file, or the folder that holds workflow.yaml. Default: /config
    WORKSPACE_PATH   Its lasting folder. Default: /workspace
    AGENT_MODE       service (the default), scheduled or autonomous
    CONFIG_PATH      A YAML file with schedule, cycle_pause, input, model and budget
    MODEL_ENDPOINTS, MCP_SERVERS  Its model and its tools
    """
    from par_worker._pod.agent import the_pod

    pod = the_pod()
    keys = ",".join(os.environ.get(name, "") for name in _MODEL_KEYS)
    spec = WorkerSpec(
        manifest=pod.manifest.model_dump(mode="json"),
        # Not the workflow's folder, as Python modules would be imported from there.
        package=str(pod.own_folder),
        workspace=str(pod.workspace),
        temp=str(pod.own_folder),
        environment={},
        host=host,
        http_port=port,
        grpc_port=grpc_port or port + GRPC_PORT_OFFSET,
        secrets=[key.strip() for key in keys.split(",")],
    )
    _run(spec, f"{pod.manifest.name} ({pod.manifest.mode})")


def _run(spec: WorkerSpec, title: str) -> None:
    def announce() -> None:
        click.echo(f"{title} serves http://{spec.host}:{spec.http_port}/docs")
        click.echo(f"and gRPC on {spec.host}:{spec.grpc_port}. Press Ctrl+C to stop.")

    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from par_worker._process.boot import enter_environment
    from par_worker._process.main import run_worker

    enter_environment(spec)
    run_worker(spec, None, announce)


def _inner_port(manifest: Manifest, port: int) -> int | None:
    """Where the agent's own server is to listen, if it has one."""
    if not manifest.serves_itself:
        return None
    if manifest.port is not None:
        if manifest.port == port or not port_free(manifest.port):
            fix = "Choose another --port." if manifest.port == port else "Stop what listens there."
            raise click.ClickException(f"The program's own port, {manifest.port}, is taken. {fix}")
        return manifest.port
    return next(candidate for candidate in range(port + 1, port + 1000) if ports_free(candidate))
