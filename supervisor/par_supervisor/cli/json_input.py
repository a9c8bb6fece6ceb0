"""Reads JSON that is given on the command line, in a file or on standard input."""

import json
import sys
from pathlib import Path

import click


def read_json(given: str, example: str) -> bytes:
    if given == "-":
        data = sys.stdin.buffer.read()
    elif given.startswith("@"):
        data = Path(given[1:]).read_bytes()
    else:
        data = given.encode(errors="surrogateescape")
    try:
        text = data.decode(json.detect_encoding(data)).strip() or "{}"
        json.loads(text)
    except (ValueError, RecursionError) as error:
        hint = f"Quote it for the shell, as in {example}, or use @FILE."
        if given == "-" or given.startswith("@"):
            hint = "Correct that place: JSON has no comments, code fences or trailing commas."
        if isinstance(error, UnicodeDecodeError):
            hint = "Save it as UTF-8."
        raise click.UsageError(f"The input is not JSON: {error}. {hint}") from None
    return text.encode()
