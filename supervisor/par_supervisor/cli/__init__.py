"""The `par-supervisor` command."""

from importlib import import_module

import click

from par_supervisor.cli.completion import add_completion

# Each command's module is imported only when it runs, so that none waits for another's imports.
_MODULES = {
    **dict.fromkeys(("deploy", "status", "logs", "remove"), "agents"),
    **dict.fromkeys(("start", "stop", "restart", "rollback"), "agents"),
    **dict.fromkeys(("secret", "token"), "access"),
    **dict.fromkeys(("backup", "restore"), "backup"),
    **{
        name: name
        for name in ("serve", "call", "config", "runs", "dev", "doctor", "create", "repair")
    },
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(
            import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name
        )
        add_completion(command)
        return command


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="par-supervisor", prog_name="par-supervisor")
def main() -> None:
    """Run agents on this machine. Start with `par-supervisor serve`, then `deploy` one.

    The other commands find the supervisor through its data folder, or through --url (PAR_URL)
    with a token in PAR_TOKEN.
    """
