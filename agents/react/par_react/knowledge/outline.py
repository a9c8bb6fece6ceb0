"""What is kept of a parsed file."""

from typing import NamedTuple

from py_rust_stemmers import SnowballStemmer  # type: ignore[import-untyped]

from par_worker.search import Symbol as Symbol
from par_worker.search import words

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

_STEMMER = SnowballStemmer("english")


class Outline(NamedTuple):
    doc: str
    symbols: list[Symbol]
    references: list[str]
    stems: list[str]  # of the names and docstrings


NO_OUTLINE = Outline("", [], [], [])


def stems(text: str) -> set[str]:
    return set(_STEMMER.stem_words(words(text)))
