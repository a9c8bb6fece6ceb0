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
    """The words that patterns match. Of a long message, only the ends, where a request sits."""
    if len(message) > 2 * _EDGE_CHARACTERS:
        head = _WORD.findall(message[:_EDGE_CHARACTERS])[:-1]
        words = head + _WORD.findall(message[-_EDGE_CHARACTERS:])[1:]
    else:
        words = _WORD.findall(message)
    return "".join(f" {word}" for word in words).casefold()


def compile_pattern(pattern: str, word_lists: Mapping[str, Sequence[str]]) -> re.Pattern[str]:
    terms = pattern.split()
    compiled = re.compile("".join(_compile_term(term, word_lists) for term in terms))
    if compiled.match("") or terms.count("...") > _MOST_GAPS:
        raise ValueError(f"the pattern {pattern!r} needs a word, and at most {_MOST_GAPS} gaps")
    return compiled


def _compile_term(term: str, word_lists: Mapping[str, Sequence[str]]) -> str:
    if term == "...":
        return _GAP
    choices = [regex for choice in term.split("|") for regex in _compile_choice(choice, word_lists)]
    return f"(?:{'|'.join(choices)})(?!\\S)"


def _compile_choice(choice: str, word_lists: Mapping[str, Sequence[str]]) -> list[str]:
    if choice == "^":
        return ["^"]
    phrases = word_lists.get(choice[1:]) if choice.startswith("@") else [choice]
    if not phrases:
        raise ValueError(f"the word list {choice} is not in settings.words")
    for phrase in phrases:
        if not words_of(phrase):
            raise ValueError(f"{phrase!r} has no word in it")
    return [re.escape(words_of(phrase)) for phrase in phrases]
