"""A program: formats the files given as JSON on standard input, and prints them as JSON.

black's own command takes line ranges for only one file, and each start costs a quarter second.
"""

import difflib
import json
import sys

import black
from black.report import NothingChanged


def format_file(name: str, code: str, original: str | None) -> str:
    mode = black.Mode(is_pyi=name.endswith(".pyi"))
    lines: list[tuple[int, int]] = []
    # In a file that black did not format before, the lines that were not edited stay as they are.
    if original is not None and not _is_formatted(original, mode):
        edits = difflib.SequenceMatcher(None, original.split("\n"), code.split("\n"), False)
        lines = [
            (start + 1, end)
            for action, _, _, start, end in edits.get_opcodes()
            if action in ("insert", "replace")
        ]
        if not lines:
            return code
    try:
        return black.format_file_contents(code, fast=False, mode=mode, lines=lines)
    except NothingChanged:
        return code


def _is_formatted(code: str, mode: black.Mode) -> bool:
    try:
        return black.format_str(code, mode=mode) == code
    except ValueError:
        return False


if __name__ == "__main__":
    formatted, errors = {}, {}
    for name, (code, original) in json.load(sys.stdin).items():
        try:
            formatted[name] = format_file(name, code, original)
        except Exception as error:  # black has no one type for "cannot format this"
            errors[name] = str(error)[:300]
    json.dump([formatted, errors], sys.stdout)
