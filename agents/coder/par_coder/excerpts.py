"""Chooses the parts of a project that the model sees, within a budget."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import PurePosixPath

from par_coder.checks.syntax import parse, syntax_error
from par_coder.paths import is_implementation, is_python
from par_worker.edits import split_lines
from par_worker.files import fenced
from par_worker.search import Chunk, Symbol, WordIndex, chunk_file, fuse

BYTES_PER_TOKEN = 3.5
_HEADING_BYTES = 70
_LONGEST_IMPORTS = 800
_CANDIDATES = 30
_FAILING_TESTS = 2
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def fits(texts: Mapping[str, str], tokens: int) -> bool:
    return sum(len(text) + _HEADING_BYTES for text in texts.values()) <= tokens * BYTES_PER_TOKEN


class Excerpts:
    """Remembers what the model has seen. Each call shows at most `tokens` more."""

    def __init__(self, texts: Mapping[str, str], tokens: int) -> None:
        self._texts = texts
        self._tokens = tokens
        self._chunks: list[Chunk] = []
        self._shown: set[int] = set()

    @property
    def hidden(self) -> list[str]:
        """The files that have not been shown whole, code first."""
        names = {chunk.path for at, chunk in enumerate(self._chunks) if at not in self._shown}
        return sorted(
            names, key=lambda name: (not is_implementation(name), not is_python(name), name)
        )

    def for_request(
        self, request: str, failing: Sequence[str] = (), executed: Collection[tuple[str, int]] = ()
    ) -> list[str]:
        """Every file if all fit, and otherwise the chunks that matter most.

        `failing` holds the ids of failing tests, and `executed` the file and first line of each
        function that they ran.
        """
        if fits(self._texts, self._tokens):
            return [f"File {name}:\n{fenced(text)}" for name, text in self._texts.items()]
        self._chunks = [
            chunk
            for name, text in self._texts.items()
            for chunk in chunk_file(name, text, _symbols(name, text))
        ]
        tests = self._tests(failing)[:_FAILING_TESTS]
        ran = self._functions_at(executed)
        ranked = self._search(request, len(self._chunks))
        ran_ranked = list(dict.fromkeys([*(at for at in ranked if at in ran), *sorted(ran)]))
        # What the failing tests ran counts twice: a bug's report may share no word with its cause.
        likely = fuse(ranked[:_CANDIDATES], ran_ranked, ran_ranked)
        fallback = (at for at, chunk in enumerate(self._chunks) if is_implementation(chunk.path))
        names = re.findall(r"[\w./-]*\w", request)
        return self._show([*tests, *self._named(names, in_prose=True), *(likely or fallback)])

    def read(self, names: Sequence[str]) -> list[str]:
        """The files and definitions that the model asked for. Any other name is searched for."""
        wanted: list[int] = []
        for name in names:
            path, _, definition = name.rpartition(":")
            found = self._named([definition], in_prose=False)
            in_file = [at for at in found if self._chunks[at].path == path.rstrip(":")]
            wanted += in_file or found or self._search(name, 5)
        return self._show(wanted) or ["Nothing more was found."]

    def _named(self, names: Collection[str], in_prose: bool) -> list[int]:
        """The definitions with one of these names, and then the files."""
        if in_prose:  # A plain word such as "list" is probably not meant as a name.
            names = {name for name in names if re.search(r"[_./]|\w[A-Z]", name)}
        definitions, files = [], []
        for at, chunk in enumerate(self._chunks):
            member = chunk.name.rpartition(".")[2]
            # A request that names a class rarely needs all of it, so its methods must earn a place.
            owner = "" if in_prose else chunk.name.partition(".")[0]
            if any(name in names for name in (chunk.name, member, owner) if name):
                definitions.append(at)
            elif chunk.path in names or PurePosixPath(chunk.path).name in names:
                files.append(at)
        if in_prose and sum(len(self._chunks[at].text) for at in files) > self._room:
            files = []  # The search picks better parts of a long file than its first lines.
        return definitions + files

    def _tests(self, ids: Sequence[str]) -> list[int]:
        places = {(chunk.path, chunk.name): at for at, chunk in enumerate(self._chunks)}
        parts = (test.partition("[")[0].split("::") for test in ids)
        found = (places.get((path, ".".join(names))) for path, *names in parts)
        return list(dict.fromkeys(at for at in found if at is not None))

    def _functions_at(self, places: Collection[tuple[str, int]]) -> set[int]:
        functions = {
            (chunk.path, chunk.name)
            for chunk in self._chunks
            if chunk.name and is_implementation(chunk.path)
            if any(
                path == chunk.path and chunk.first_line <= line <= chunk.last_line
                for path, line in places
            )
        }
        return {
            at for at, chunk in enumerate(self._chunks) if (chunk.path, chunk.name) in functions
        }

    def _search(self, query: str, count: int) -> list[int]:
        with closing(WordIndex()) as index:
            index.add({at: it for at, it in enumerate(self._chunks) if is_python(it.path)})
            return index.search(query, count)

    @property
    def _room(self) -> float:
        return self._tokens * BYTES_PER_TOKEN

    def _show(self, wanted: Iterable[int]) -> list[str]:
        """Takes chunks in this order while they fit, each with its file's imports."""
        imports: dict[str, int] = {}
        for at, chunk in enumerate(self._chunks):
            is_short = not chunk.name and len(chunk.text) <= _LONGEST_IMPORTS
            if is_short and re.search(r"^(from \S+ )?import ", chunk.text, re.MULTILINE):
                imports.setdefault(chunk.path, at)
        room, before = self._room, set(self._shown)
        for at in wanted:
            new = {at, imports.get(self._chunks[at].path, at)} - self._shown
            cost = sum(len(self._chunks[each].text) + self._heading_cost(each) for each in new)
            if cost <= room:
                self._shown |= new
                room -= cost
        # Neighbours in one file have the same difference between their place and their count.
        neighbours = groupby(
            enumerate(sorted(self._shown - before)),
            key=lambda pair: (self._chunks[pair[1]].path, pair[1] - pair[0]),
        )
        return [self._passage([self._chunks[at] for _, at in run]) for _, run in neighbours]

    def _heading_cost(self, at: int) -> int:
        follows = at - 1 in self._shown and self._chunks[at - 1].path == self._chunks[at].path
        return 3 if follows else _HEADING_BYTES + len(self._chunks[at].name)

    def _passage(self, run: Sequence[Chunk]) -> str:
        first, last, text = run[0], run[-1], self._texts[run[0].path]
        lines = split_lines(text)
        shown = "".join(lines[first.first_line - 1 : last.last_line])
        if shown.strip() == text.strip():
            return f"File {first.path}:\n{fenced(text)}"
        place = f"lines {first.first_line}-{last.last_line} of {len(lines)}"
        owner = f", at {first.name}" if first.name else ""
        return f"File {first.path}, {place}{owner}:\n{fenced(shown)}"


def _symbols(name: str, text: str) -> list[Symbol]:
    if not is_python(name) or syntax_error(name, text):
        return []
    return list(_definitions(parse(text), 0))


def _definitions(scope: ast.Module | ast.ClassDef, depth: int) -> Iterator[Symbol]:
    for node in scope.body:
        if isinstance(node, _Definition):
            first = min(each.lineno for each in (node, *node.decorator_list))
            yield Symbol(node.name, "", "", depth, first, node.end_lineno or first)
        if isinstance(node, ast.ClassDef):
            yield from _definitions(node, depth + 1)
