"""Collects what is wrong with a package's files, so that a user sees all of it at once."""

import difflib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from apkg_tools.errors import PackageError

_MOST_SHOWN = 50
_LONGEST_MESSAGE = 600


@dataclass
class Findings:
    """Errors and warnings about one file, worded as `file:line: key: problem. Fix.`"""

    file: str
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)  # the line of each key read so far
    # Each unknown key's path and name, and the keys that are known in its place.
    ignored_keys: list[tuple[str, str, Collection[str]]] = field(default_factory=list)
    _failed: set[str] = field(default_factory=set)

    def about(self, file: str) -> "Findings":
        """Findings about another file, reported together with these."""
        return Findings(file, self.errors, self.warnings)

    def error(self, key: str, message: str, line: int | None = None) -> None:
        self._add(self.errors, key, message, line)
        self._failed.update(_with_parents(key))

    def warn(self, key: str, message: str, line: int | None = None) -> None:
        self._add(self.warnings, key, message, line)

    def failed(self, *keys: str) -> bool:
        """Whether one of these keys has an error. Checks that depend on it are then skipped."""
        return not self._failed.isdisjoint(keys)

    @property
    def full(self) -> bool:
        """Whether no more messages will be shown, so a slow search for a hint can be skipped."""
        return max(len(self.errors), len(self.warnings)) > _MOST_SHOWN

    def raise_errors(self) -> None:
        """Raises any errors, with the warnings too, as a misspelt key often causes an error."""
        if self.errors:
            warnings = [f"warning: {warning}" for warning in _in_order(self.warnings)]
            raise PackageError("\n".join(_in_order(self.errors) + warnings))

    def _add(self, messages: list[str], key: str, message: str, line: int | None) -> None:
        if len(messages) == _MOST_SHOWN:
            messages.append(f"Only the first {_MOST_SHOWN} are shown.")
        if len(messages) > _MOST_SHOWN:
            return
        line = line or next((self.lines[k] for k in _with_parents(key) if k in self.lines), None)
        place = f"{self.file}:{line}" if self.file and line else self.file
        text = ": ".join(part for part in (place, key, message) if part)
        if len(text) > _LONGEST_MESSAGE:
            text = f"{text[: _LONGEST_MESSAGE // 2]} ... {text[-_LONGEST_MESSAGE // 2 :]}"
        messages.append(printable(text))


def _in_order(messages: list[str]) -> list[str]:
    def place(message: str) -> tuple[bool, str, int]:
        found = re.match(r"([^:]*):([0-9]+): ", message)
        return (False, found[1], int(found[2])) if found else (True, "", 0)

    return sorted(messages, key=place)


def _with_parents(key: str) -> list[str]:
    """`a[0].b`, `a[0]`, `a` and the empty key, which stands for the whole file."""
    ends = [step.start() for step in re.finditer(r"[.\[]", key[:_LONGEST_MESSAGE])]
    return [key, *(key[:end] for end in reversed(ends)), ""]


def printable(text: str) -> str:
    """Escapes control characters, so that a package's text can't send commands to a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def nearest(word: str, known: Iterable[str]) -> str | None:
    spellings = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word[:100].lower(), spellings, n=1, cutoff=0.7)
    return spellings[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str], otherwise: str) -> str:
    match = nearest(word, known)
    return f"Did you mean `{match}`?" if match else otherwise
