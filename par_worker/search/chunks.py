"""Cuts source files into chunks, one for each definition, and searches them by their words."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from par_worker.edits import split_lines
from par_worker.search.index import Index
from par_worker.search.terms import CODE_STOP_WORDS

MOST_LINES = 60
MOST_CHARACTERS = 4000


class Symbol(NamedTuple):
    name: str
    signature: str
    doc: str
    depth: int
    first_line: int  # counted from 1, with its comments and decorators
    last_line: int


class Chunk(NamedTuple):
    path: str
    name: str  # such as Parser.feed; empty outside any definition
    first_line: int
    last_line: int
    text: str


def chunk_file(path: str, text: str, symbols: Sequence[Symbol]) -> Iterator[Chunk]:
    """Splits a file so that every line that is not blank lands in exactly one chunk."""
    lines = split_lines(text)
    owners = [(-1, "")] * len(lines)
    names: list[str] = []
    for number, symbol in enumerate(symbols):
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


class WordIndex(Index):
    """An `Index` of chunks, in memory. All calls must come from one thread."""

    def __init__(self) -> None:
        weights = {"path": 2, "name": 4, "text": 1}
        super().__init__(sqlite3.connect(":memory:"), weights, CODE_STOP_WORDS)
        self.create_tables()

    def close(self) -> None:
        self._db.close()

    def add(self, chunks: Mapping[int, Chunk]) -> None:
        for id_, chunk in chunks.items():
            self.put(id_, chunk.path, chunk.name, chunk.text)

    def search(self, query: str, count: int) -> list[int]:
        """The ids of the best chunks that hold any word of the query, best first."""
        return [hit.id for hit in self.rank(query, count)]
