"""Replaces text in a file, but only if it matches exactly one place."""

import difflib
from collections.abc import Sequence


class EditFailed(ValueError):
    """Nothing was changed. The message tells a model why, and what to do instead."""


def apply_edit(text: str, old: str, new: str) -> tuple[str, int]:
    """The edited text, and the line at which the edit begins."""
    if not old.strip():
        raise EditFailed("`old` is blank. Quote the text to replace, or write the whole file.")
    old, new = with_line_endings(text, old, new)
    starts = _occurrences(text, old)
    lines = [text.count("\n", 0, start) + 1 for start in starts]
    if len(starts) > 1:
        raise _ambiguous(lines)
    if starts:
        return text[: starts[0]] + new + text[starts[0] + len(old) :], lines[0]
    return _apply_shifted(split_lines(text), split_lines(old), split_lines(new))


def with_line_endings(text: str, old: str, new: str) -> tuple[str, str]:
    """An edit's two sides, with CRLF if most lines of the text end so."""
    if text.count("\r\n") * 2 <= text.count("\n"):
        return old, new
    return _with_crlf(old) if _with_crlf(old) in text else old, _with_crlf(new)


def _with_crlf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", "\r\n")


def _occurrences(text: str, old: str, most: int = 10) -> list[int]:
    """Where `old` starts in the text, including overlapping matches, which `str.count` misses."""
    starts: list[int] = []
    while len(starts) < most and (at := text.find(old, starts[-1] + 1 if starts else 0)) >= 0:
        starts.append(at)
    return starts


def _apply_shifted(lines: list[str], old: list[str], new: list[str]) -> tuple[str, int]:
    """Match whole lines, allowing all of them the same difference of indent."""
    wanted = _outdented(old)
    bare = [line.strip() for line in lines]
    bare_old = [line.strip() for line in old]
    starts = [
        at
        for at, line in enumerate(bare)
        if line == bare_old[0]
        and bare[at : at + len(old)] == bare_old
        and _outdented(lines[at : at + len(old)]) == wanted
    ]
    if len(starts) > 1:
        raise _ambiguous([at + 1 for at in starts[:10]])
    if not starts:
        raise EditFailed(f"`old` is not in the file. {_nearest(lines, bare, bare_old)}")
    start, end = starts[0], starts[0] + len(old)
    quoted, real = _margin(old), _margin(lines[start:end])
    shifted = "".join(_shift(line, quoted, real) for line in new)
    ending = lines[end - 1][len(lines[end - 1].rstrip("\r\n")) :]
    if not old[-1].endswith("\n"):
        shifted += ending
    return "".join([*lines[:start], shifted, *lines[end:]]), start + 1


def _shift(line: str, quoted: str, real: str) -> str:
    if not line.strip():
        return line
    if line.startswith(quoted):
        return real + line.removeprefix(quoted)
    if real.endswith(quoted):
        return real.removesuffix(quoted) + line
    raise EditFailed("The indent of `old` differs from the file's. Quote the lines exactly.")


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _margin(lines: Sequence[str]) -> str:
    return min((_indent(line) for line in lines if line.strip()), key=len)


def _outdented(lines: Sequence[str]) -> list[str]:
    margin = _margin(lines)
    return [line.removeprefix(margin).rstrip() for line in lines]


def _ambiguous(lines: Sequence[int]) -> EditFailed:
    return EditFailed(
        f"`old` matches more than one place (lines {', '.join(map(str, lines))}), so nothing "
        "was changed. Quote more of the lines around the one you mean."
    )


def _nearest(lines: Sequence[str], bare: Sequence[str], bare_old: Sequence[str]) -> str:
    anchor = max(bare_old, key=len)
    shortened = [line[:200] for line in bare]
    close = difflib.get_close_matches(anchor[:200], set(shortened), n=1, cutoff=0.5)
    if not close:
        return "Nothing there is like it: read the file again."
    start = max(0, shortened.index(close[0]) - bare_old.index(anchor) - 2)
    shown = numbered(lines[start : start + min(len(bare_old), 20) + 4], start + 1)
    return f"The nearest lines are below. Quote them without their numbers.\n{shown}"


def split_lines(text: str) -> list[str]:
    """Lines with their endings, as git counts them. `splitlines` also breaks at form feeds."""
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + ([rest] if rest else [])


def numbered(lines: Sequence[str], first: int) -> str:
    return "\n".join(
        f"{number}|" + line.rstrip("\r\n") for number, line in enumerate(lines, start=first)
    )
