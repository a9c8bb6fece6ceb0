"""Cuts a file into pieces to search: one for each definition, and the text between them."""

from collections.abc import Iterator
from typing import NamedTuple

from par_react.knowledge.outline import Outline
from par_react.project import split_lines

MOST_LINES = 60
MOST_CHARACTERS = 4000


class Chunk(NamedTuple):
    path: str
    name: str  # such as Parser.feed; empty outside any definition
    first_line: int
    last_line: int
    text: str


def chunk_file(path: str, text: str, outline: Outline) -> Iterator[Chunk]:
    """Splits a file so that every line that is not blank lands in exactly one chunk."""
    lines = split_lines(text)
    owners = [(-1, "")] * len(lines)
    names: list[str] = []
    for number, symbol in enumerate(outline.symbols):
        names[symbol.depth :] = [symbol.name]
        rows = range(symbol.first_line - 1, min(symbol.last_line, len(lines)))
        owners[rows.start : rows.stop] = [(number, ".".join(names))] * len(rows)

    start = 0
    while start < len(lines):
        if not lines[start].strip():
            start += 1
            continue
        end = _end_of_chunk(lines, owners, start)
        body = "".join(lines[start:end]).rstrip()
        yield Chunk(path, owners[start][1], start + 1, start + body.count("\n") + 1, body)
        start = end


def _end_of_chunk(lines: list[str], owners: list[tuple[int, str]], start: int) -> int:
    size = len(lines[start])
    last_blank = None
    for row in range(start + 1, len(lines)):
        if owners[row] != owners[start]:
            return row
        size += len(lines[row])
        if row - start >= MOST_LINES or size > MOST_CHARACTERS:
            return last_blank or row
        if not lines[row].strip() and row - start >= MOST_LINES // 3:
            last_blank = row
    return len(lines)
