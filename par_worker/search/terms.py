"""Splits text into the terms that it is indexed and searched by."""

import re
from collections.abc import Collection

_MOST_QUERY_TERMS = 64
_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W_]+")
# Thai, kana, Chinese and Hangul aren't split by spaces, so they are indexed in pairs of characters.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")

_FILLER = """a an and are as at be by can do does for from how i in into is it its of on or that
the their this to was what when where which who why with"""
_SMALL_TALK = """about after again all also am any because been before but could d did don get had
has have he hello her here hi him his if just know let like ll m me more my no not now ok our out
please re remember s said say she should so some t tell than thank thanks them then there these they
those told too up us ve very we were will would yes you your"""
# Words that are left out of a query. In code, words such as "get" and "all" carry meaning.
CODE_STOP_WORDS = frozenset(_FILLER.split())
PROSE_STOP_WORDS = CODE_STOP_WORDS | frozenset(_SMALL_TALK.split())


def words(text: str) -> list[str]:
    """In lower case and without filler. parseHTTPDate gives "parse", "http" and "date"."""
    found = _WORD.findall(_CASE_CHANGE.sub(" ", text).lower())
    return [word for word in found if word not in CODE_STOP_WORDS]


def terms(text: str) -> list[str]:
    """Every word, with the parts of each camelCase name and the whole name too."""
    text = _UNSPACED.sub(_pairs, text)
    parts = _WORD.findall(_CASE_CHANGE.sub(" ", text))
    return [term.casefold() for term in (*parts, *sorted(set(_WORD.findall(text)) - set(parts)))]


def match_any(query: str, stop_words: Collection[str]) -> str:
    """An FTS5 expression for any term of the query. Empty if the query has none."""
    wanted = dict.fromkeys(term for term in terms(query) if term not in stop_words)
    return " OR ".join(f'"{term}"' for term in list(wanted)[:_MOST_QUERY_TERMS])


def _pairs(match: re.Match[str]) -> str:
    run = match[0]
    return f" {' '.join(run[at : at + 2] for at in range(max(len(run) - 1, 1)))} "
