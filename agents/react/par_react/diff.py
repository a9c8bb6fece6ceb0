"""The run's changes as a patch that `git apply` accepts."""

import difflib
from collections.abc import Iterator

from par_react.project import Project, split_lines


def make_diff(project: Project) -> str:
    pieces: list[str] = []
    for path, after in sorted(project.written.items()):
        before = project.original.get(path)
        pieces += _file_diff(path, before if isinstance(before, str) else None, after)
    return "".join(pieces)


def _file_diff(path: str, before: str | None, after: str) -> Iterator[str]:
    old_name, new_name = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield f"diff --git {old_name} {new_name}\n"
    if before is None:
        yield "new file mode 100644\n"
        old_name = "/dev/null"
    lines = difflib.unified_diff(split_lines(before or ""), split_lines(after), old_name, new_name)
    for line in lines:
        yield line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"


def _quoted(name: str) -> str:
    """Git's C-style quoting, for a name that a header line could not carry as it is."""
    if name.isprintable() and not set(name) & set(' "\\'):
        return name
    plain = set(range(0x20, 0x7F)) - set(b'"\\')
    escaped = (chr(byte) if byte in plain else f"\\{byte:03o}" for byte in name.encode())
    return f'"{"".join(escaped)}"'
