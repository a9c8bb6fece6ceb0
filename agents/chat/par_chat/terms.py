"""Splits text into the terms by which exchanges are indexed and searched."""

import re
from pathlib import Path

_STOP_WORDS = frozenset(Path(__file__).with_name("stop_words.txt").read_text("utf-8").split())
# Thai, kana, Chinese and Hangul aren't split by spaces, so they are indexed in pairs of characters.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TERM = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")


def search_terms(text: str) -> list[str]:
    terms: list[str] = []
    for match in _TERM.finditer(text.casefold()):
        if run := match[1]:
            terms += [run[start : start + 2] for start in range(max(len(run) - 1, 1))]
        elif match[0] not in _STOP_WORDS:
            terms.append(match[0])
    return terms
