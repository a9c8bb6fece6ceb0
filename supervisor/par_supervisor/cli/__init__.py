"""The `par-supervisor` command."""

from importlib import import_module
from typing import Any, cast

import click

from apkg_tools.command_line import Program, examples
from par_supervisor.cli.output import harmless
from par_wire.errors import AgentError

# Each command's module is imported only when it runs, so that none waits for another's imports.
_MODULES = {
    **dict.fromkeys(("start", "stop", "restart", "rollback", "promote", "remove"), "lifecycle"),
    **dict.fromkeys(("secret", "token"), "access"),
    **dict.fromkeys(("backup", "restore"), "backup"),
    "reload": "reload",
    **{name: name for name in ("serve", "deploy", "status", "logs", "call", "config", "runs")},
    **{name: name for name in ("apply", "dev", "doctor", "create", "repair", "usage", "audit")},
    "dashboard": "dashboard",
}


class _Commands(Program):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"{__name__}.{_MODULES[cmd_name]}")
        return cast(click.Command, getattr(module, cmd_name))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if (flag := error.option_name) not in ("--url", "--data-dir"):
                raise
            message = f"Put {flag} after the command, as in: par-supervisor status {flag} ..."
            raise click.UsageError(message, ctx) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchCommand as error:
            if error.ctx is not ctx:
                raise
            # Click suggests only commands that are loaded.
            raise click.NoSuchCommand(error.command_name, possibilities=_MODULES, ctx=ctx) from None
        except AgentError as error:
            raise self.failure(str(error)) from None

    def failure(self, message: str) -> click.ClickException:
        return click.ClickException(harmless(message))


@click.group(
    cls=_Commands,
    epilog=examples(
        "par-supervisor serve",
        "apkg init my-agent",
        "par-supervisor deploy my-agent",
        'par-supervisor call my-agent greet \'{"name": "Ada"}\'',
    ),
)
@click.version_option(package_name="par-supervisor", prog_name="par-supervisor")
def main() -> None:
    """Run agents on this machine. Leave `serve` running, and use the rest from another terminal.

    They find the supervisor through its data folder, or through --url (PAR_URL) with a token in
    PAR_TOKEN. `par-supervisor COMMAND --help` explains each.
    """
