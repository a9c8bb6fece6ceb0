"""Recognises IPython's additions to Python, without importing IPython."""

import re

_PROMPT = r"(?:>>>|\.\.\.:?|In \[\d+\]:)(?: |$)"
_ESCAPE = r"(?:[\w.,\[\] ]+=[ \t]*)?[%!]"
# Magics that may be typed with no %, as a cell of one line.
_BARE_MAGIC = re.compile(r"(pip|cd|ls|pwd|cat|mkdir|time|timeit|who|whos|run|env)( [^\n]*)?")
_ADDITIONS = re.compile(rf"^[ \t]*(?:{_PROMPT}|{_ESCAPE}|\?)|\?[ \t\r]*$|\A(?:\r?\n)*[ \t]", re.M)
_BEFORE_PYTHON = re.compile(
    rf"[ \t]*(?:{_PROMPT})?[ \t]*(?:%*(?:time|timeit|prun)(?: +-\w *\d*)* +)?"
)
_SHELL = re.compile(r"(?:[\w.,\[\] ]+=[ \t]*)?(?:!|%+(?:bash|sh|sx|system|script)\b)")


def has_additions(code: str) -> bool:
    """For code that is not Python: whether it may have magics, `!`, `?`, prompts or an indent."""
    return bool(_ADDITIONS.search(code) or bare_magic(code))


def bare_magic(code: str) -> str | None:
    found = _BARE_MAGIC.fullmatch(code.strip())
    return found[1] if found else None


def as_plain_line(line: str) -> str:
    """The Python that one line of such a cell runs, as near as the analyzer needs it."""
    prefix = _BEFORE_PYTHON.match(line)
    line = line[prefix.end() if prefix else 0 :].rstrip()
    if _SHELL.match(line):
        return "import subprocess"
    if line.startswith("from ") and line.count("(") > line.count(")"):
        return line.partition("(")[0] + "*"
    return f"{line} pass" if line.endswith(":") else line
