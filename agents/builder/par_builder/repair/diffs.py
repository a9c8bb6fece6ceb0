"""Differences between two versions of a file."""

import difflib
import textwrap

from pydantic import BaseModel


class Edit(BaseModel):
    """Whole lines, without their common indent. An empty `old` adds `new` as an import."""

    old: str
    new: str


def unified_diff(file: str, before: str, after: str) -> str:
    lines = difflib.unified_diff(
        before.splitlines(), after.splitlines(), f"a/{file}", f"b/{file}", lineterm=""
    )
    return "".join(f"{line}\n" for line in lines)


def edits_between(before: str, after: str) -> list[Edit]:
    old, new = before.splitlines(), after.splitlines()
    edits = []
    for tag, start, end, new_start, new_end in _matcher(old, new).get_opcodes():
        removed, added = old[start:end], new[new_start:new_end]
        if tag == "equal" or not "".join(removed + added).strip():
            continue
        if not "".join(removed).strip():
            if all(line.startswith(("import ", "from ")) for line in filter(None, added)):
                edits += [Edit(old="", new=line) for line in filter(None, added)]
                continue
            # New lines are placed by the line of code that follows them, or else precedes them.
            following = next((i for i in range(end, len(old)) if old[i].strip()), None)
            if following is not None:
                removed, added = old[start : following + 1], added + old[end : following + 1]
            else:
                removed, added = old[start - 1 : end], old[start - 1 : start] + added
        lines = textwrap.dedent("\n".join(removed + added)).split("\n")
        count = len(removed)
        edits.append(Edit(old="\n".join(lines[:count]), new="\n".join(lines[count:])))
    return edits


def apply_edit(source: str, edit: Edit) -> str | None:
    """Applies the edit, or returns None unless its old lines match once, at any indent."""
    lines, old = source.splitlines(), edit.old.split("\n")
    first = next((index for index, line in enumerate(old) if line.strip()), 0)
    places = []
    for start in range(len(lines) - len(old) + 1):
        indent = lines[start + first].removesuffix(old[first])
        window = [line.rstrip() for line in lines[start : start + len(old)]]
        if not indent.strip() and window == [(indent + line).rstrip() for line in old]:
            places.append((start, indent))
    if len(places) != 1:
        return None
    [(start, indent)] = places
    lines[start : start + len(old)] = textwrap.indent(edit.new, indent).splitlines()
    newline = "\r\n" if "\r\n" in source else "\n"
    return newline.join([*lines, ""])


def line_after(before: str, after: str, line: int) -> int:
    """A line's number after the edit; for a changed line, where its replacement begins."""
    opcodes = _matcher(before.split("\n"), after.split("\n")).get_opcodes()
    for tag, start, end, new_start, _ in opcodes:
        if start < line <= end:
            return new_start + (line - start if tag == "equal" else 1)
    return line


def _matcher(old: list[str], new: list[str]) -> difflib.SequenceMatcher[str]:
    return difflib.SequenceMatcher(None, old, new, autojunk=len(old) > 2000)
