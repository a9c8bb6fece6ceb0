"""Declares a dataclass's fields as command-line flags, each with a PAR_* variable."""

from collections.abc import Callable, Iterator
from dataclasses import field, fields
from pathlib import Path
from typing import Any

import click

from apkg_tools.manifest.network import parse_block, parse_host
from apkg_tools.parsing.units import format_duration, format_size, parse_duration, parse_size
from par_supervisor.core.callback_hosts import CallbackHost
from par_supervisor.core.rates import Rate


class Parsed(click.ParamType):  # type: ignore[type-arg]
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


class _ParsedList(Parsed):
    envvar_list_splitter = ","


SIZE = Parsed("size", parse_size)
TIME = Parsed("time", parse_duration)
RATE = Parsed("rate", lambda text: text if text == "none" else Rate.parse(text))
PORT = click.IntRange(1, 65535)
COUNT = click.IntRange(1)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(path_type=Path, readable=False)
LISTED = _Listed()
BLOCKS = _ParsedList("cidr", parse_block)
HOSTS = _ParsedList("host", CallbackHost.parse)
NETWORK_HOSTS = _ParsedList("host", parse_host)


def flag(kind: Any, default: Any, text: str, metavar: str | None = None) -> Any:
    """A field that is also a flag. `kind` is its Click type, and `default` may be a function."""
    repeatable = isinstance(kind, _Listed | _ParsedList)
    if kind is SIZE or kind is TIME:
        text += f"  [default: {format_size(default) if kind is SIZE else format_duration(default)}]"
    elif repeatable:
        text += " Repeatable."
    elif isinstance(kind, click.IntRange):
        metavar = metavar or ("PORT" if kind is PORT else "N")
    option = {
        "type": kind,
        "metavar": metavar,
        "is_flag": kind is bool,
        "multiple": repeatable,
        "show_default": bool(default) and not isinstance(kind, Parsed),
        "help": text,
    }
    if callable(default):
        return field(default_factory=default, metadata=option)
    return field(default=default, metadata=option)


def flags_of(defaults: Any) -> Iterator[click.Option]:
    """An option for each field of a dataclass instance, whose values are the defaults."""
    for each in fields(defaults):
        name, variable = f"--{each.name.replace('_', '-')}", f"PAR_{each.name.upper()}"
        default = getattr(defaults, each.name)
        yield click.Option([name], envvar=variable, default=default, **each.metadata)
