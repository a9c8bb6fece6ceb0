"""Patterns over whole words.

`a|b` is either word, `@name` is any phrase of a word list, `...` skips up to six words, and `^`
is the start of the message.
"""

import re
from collections.abc import Mapping, Sequence

_WORD = re.compile(r"```|\w+(?:\+\+|#)?")
_GAP = r"(?: \S++){0,6}?"
_MOST_GAPS = 3  # each one multiplies the matcher's work
_EDGE_CHARACTERS = 2000


def words_of(message: str) -> str:
    """The form that patterns match. A request sits at one end of a long paste, not within it."""
    if len(message) > 2 * _EDGE_CHARACTERS:
        head = _WORD.findall(message[:_EDGE_CHARACTERS])[:-1]
        words = head + _WORD.findall(message[-_EDGE_CHARACTERS:])[1:]
    else:
        words = _WORD.findall(message)
    return "".join(f" {word}" for word in words).casefold()


def compile_pattern(pattern: str, word_lists: Mapping[str, Sequence[str]]) -> re.Pattern[str]:
    terms = pattern.split()
    if not set(terms) - {"...", "^"} or terms.count("...") > _MOST_GAPS:
        raise ValueError(f"the pattern {pattern!r} needs a word, and at most {_MOST_GAPS} gaps")
    return re.compile("".join(_compile_term(term, word_lists) for term in terms))


def _compile_term(term: str, word_lists: Mapping[str, Sequence[str]]) -> str:
    if term == "...":
        return _GAP
    if term == "^":
        return "^"
    phrases: list[str] = []
    for choice in term.split("|"):
        if not choice.startswith("@"):
            phrases.append(choice)
        elif choice[1:] in word_lists:
            phrases += word_lists[choice[1:]]
        else:
            raise ValueError(f"the word list {choice} is not in settings.words")
    normalised = [words_of(phrase) for phrase in phrases]
    if not normalised or not all(normalised):
        raise ValueError(f"{term!r} has a choice with no word in it")
    return f"(?:{'|'.join(map(re.escape, normalised))})(?!\\S)"
