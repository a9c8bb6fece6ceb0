"""Cuts source files into chunks, one for each definition, and searches them by their words."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from par_worker.edits import split_lines

MOST_LINES = 60
MOST_CHARACTERS = 4000
_MOST_QUERY_WORDS = 64
_FUSION_CONSTANT = 60  # The usual one for reciprocal rank fusion.
_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W_]+")
_FILLER_TEXT = """a an and are as at be by can do does for from how i in into is it its of on or
that the their this to was what when where which who why with"""
_FILLER = frozenset(_FILLER_TEXT.split())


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


class WordIndex:
    """Ranks chunks by BM25, with SQLite's FTS5. All calls must come from one thread."""

    def __init__(self) -> None:
        self._database = sqlite3.connect(":memory:")
        self._database.execute(
            "CREATE VIRTUAL TABLE chunks USING fts5(path, name, text, tokenize='porter unicode61')"
        )

    def close(self) -> None:
        self._database.close()

    def add(self, chunks: Mapping[int, Chunk]) -> None:
        self._database.executemany(
            "INSERT INTO chunks (rowid, path, name, text) VALUES (?, ?, ?, ?)",
            [
                (id_, *map(_searchable, (chunk.path, chunk.name, chunk.text)))
                for id_, chunk in chunks.items()
            ],
        )

    def remove(self, id_: int) -> None:
        self._database.execute("DELETE FROM chunks WHERE rowid = ?", (id_,))

    def search(self, query: str, count: int) -> list[int]:
        """The ids of the best chunks that hold any word of the query, best first."""
        whole = [word for word in _WORD.findall(query.lower()) if word not in _FILLER]
        terms = list(dict.fromkeys([*words(query), *whole]))[:_MOST_QUERY_WORDS]
        if not terms:
            return []
        rows = self._database.execute(
            "SELECT rowid FROM chunks WHERE chunks MATCH ? ORDER BY bm25(chunks, 2, 4, 1) LIMIT ?",
            (" OR ".join(f'"{term}"' for term in terms), count),
        )
        return [id_ for (id_,) in rows]


def _split_identifiers(text: str) -> str:
    """parseHTTPDate becomes "parse HTTP Date"."""
    return _CASE_CHANGE.sub(" ", text)


def words(text: str) -> list[str]:
    return [word for word in _WORD.findall(_split_identifiers(text).lower()) if word not in _FILLER]


def fuse(*orders: Sequence[int]) -> list[int]:
    """Merges several rankings into one, by reciprocal rank fusion."""
    scores: dict[int, float] = defaultdict(float)
    for order in orders:
        for place, id_ in enumerate(order, start=1):
            scores[id_] += 1 / (_FUSION_CONSTANT + place)
    return sorted(scores, key=lambda id_: -scores[id_])


def _searchable(text: str) -> str:
    """The parts of each camelCase name, and the whole name too."""
    split = _split_identifiers(text)
    return " ".join([split, *sorted(set(_WORD.findall(text)) - set(_WORD.findall(split)))])
