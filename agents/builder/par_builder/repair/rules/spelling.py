"""Finds the known words that a word may be a typo for."""

import re
from collections.abc import Iterable

_LONGEST_WORD = 100


def folded(word: str) -> str:
    """The word without case, spacing or a byte order mark."""
    return re.sub(r"[\s_\-\ufeff]+", "", word).casefold()


def near_words(word: str, known: Iterable[str]) -> dict[str, float]:
    """The known words within one edit (two for a long word), each with its distance."""
    allowed = 1 if len(word) < 7 else 2
    near = {}
    for other in known:
        if other == word or max(len(word), len(other)) > _LONGEST_WORD:
            continue
        if folded(other) == folded(word):
            near[other] = 0.5
        elif abs(len(other) - len(word)) <= allowed:
            gap = _edit_distance(word, other)
            if gap <= allowed and gap < max(len(word), len(other)):  # `n` is no typo for `s`.
                near[other] = gap
    return near


def _edit_distance(a: str, b: str) -> int:
    """Counts the letters added, dropped, changed, or swapped with a neighbour."""
    rows = [list(range(len(b) + 1))]
    for i, letter in enumerate(a, 1):
        row = [i]
        for j, other in enumerate(b, 1):
            cost = min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (letter != other))
            if i > 1 and j > 1 and letter == b[j - 2] and a[i - 2] == other:
                cost = min(cost, rows[-2][j - 2] + 1)
            row.append(cost)
        rows.append(row)
    return rows[-1][-1]
