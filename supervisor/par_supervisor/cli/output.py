"""How commands print. Text from agents is data: it is never markup or a terminal command."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m|\r(?=\n)")


def harmless(text: str) -> str:
    """The text without colours, and with other control characters made visible."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", _COLOUR.sub("", text))


def say(text: str, *, err: bool = False, nl: bool = True) -> None:
    stream = sys.stderr if err else sys.stdout
    text = harmless(text) if stream and stream.isatty() else text
    # As UTF-8 whatever the locale: JSON must be, and an agent's text may hold any character.
    click.echo(text.encode(errors="replace"), nl=nl, err=err)


def warn(*warnings: str) -> None:
    for warning in warnings:
        say(f"Warning: {warning}", err=True)


def print_json(value: Any) -> None:
    say(json.dumps(value, indent=2, ensure_ascii=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Never cut to the terminal's width: names and ports are there to be copied."""
    table = [headers, *rows] if headers else rows
    lines = [[harmless(str(cell)) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        click.secho(text.rstrip(), bold=bool(headers) and number == 0)


def print_facts(facts: Iterable[tuple[str, object]]) -> None:
    """An indented `Label: value` line for each fact that has a value."""
    print_table([], [(f"  {label}:", value) for label, value in facts if value])


def indented(text: str) -> str:
    return "  " + text.replace("\n", "\n  ")


def local_time(moment: str) -> str:
    return datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
