"""What PAR's three programs share: the form of their help, and how they report a failure."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from apkg_tools.errors import PackageError
from apkg_tools.interrupts import INTERRUPTED

_FIXES = {
    errno.ENOENT: "Check the path.",
    errno.ENOTDIR: "Check the path: a part of it is a file.",
    errno.EISDIR: "Give a file.",
    errno.EEXIST: "Move it aside, or give another path.",
    errno.EACCES: "Change its permissions, or give another path.",
    errno.EROFS: "Give a path that can be written.",
    errno.ENOSPC: "Free some space, then try again.",
    errno.EDQUOT: "Free some space, then try again.",
}


class Program(click.Group):
    """A command group whose failures end with a message and status 1, not a traceback."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.context_settings.update(help_option_names=["-h", "--help"], max_content_width=100)

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _quiet_interrupt():
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _quiet_interrupt():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly on it.
        except PackageError as error:
            raise self.failure(str(error)) from None
        except OSError as error:
            raise self.failure(file_problem(error)) from None

    def failure(self, message: str) -> click.ClickException:
        return click.ClickException(message)


@contextmanager
def _quiet_interrupt() -> Iterator[None]:
    """Exits with 130 on Ctrl+C. Click would exit with 1, which looks like a failure."""
    try:
        yield
    except KeyboardInterrupt:
        raise click.exceptions.Exit(INTERRUPTED) from None
    except click.Abort as error:
        if isinstance(error.__context__, KeyboardInterrupt):  # At a prompt.
            raise click.exceptions.Exit(INTERRUPTED) from None
        raise


def file_problem(error: OSError, path: object = None) -> str:
    """A message with the cause and the fix. `path` replaces the error's own file name."""
    place = f"{name}: " if (name := path or error.filename) else ""
    return f"{place}{error.strerror or error}. {_FIXES.get(error.errno or 0, '')}".rstrip()


def examples(*lines: str) -> str:
    """A help page's epilog. Its lines are never wrapped, so that they can be copied."""
    return "\n  ".join(["\b\nExamples:" if lines[1:] else "\b\nExample:", *lines])
