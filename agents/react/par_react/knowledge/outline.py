"""What is kept of a parsed file."""

import re
from typing import NamedTuple

from py_rust_stemmers import SnowballStemmer  # type: ignore[import-untyped]

GRAMMAR_BY_SUFFIX = {
    suffix: grammar
    for grammar, suffixes in {
        "python": "py pyi",
        "java": "java",
        "javascript": "js jsx mjs cjs",
        "typescript": "ts mts cts",
        "tsx": "tsx",
        "go": "go",
        "rust": "rs",
    }.items()
    for suffix in suffixes.split()
}

_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
WORD = re.compile(r"[^\W_]+")
_STEMMER = SnowballStemmer("english")

_FILLER = """a an and are as at be by can do does for from how i in into is it its of on or that
the their this to was what when where which who why with"""
FILLER = frozenset(_FILLER.split())


class Symbol(NamedTuple):
    name: str
    signature: str
    doc: str
    depth: int
    first_line: int  # counted from 1, with its comments and decorators
    last_line: int


class Outline(NamedTuple):
    doc: str
    symbols: list[Symbol]
    references: list[str]
    stems: list[str]  # of the names and docstrings


NO_OUTLINE = Outline("", [], [], [])


def split_identifiers(text: str) -> str:
    """parseHTTPDate becomes "parse HTTP Date"."""
    return _CASE_CHANGE.sub(" ", text)


def words(text: str) -> list[str]:
    return [word for word in WORD.findall(split_identifiers(text).lower()) if word not in FILLER]


def stems(text: str) -> set[str]:
    return set(_STEMMER.stem_words(words(text)))
