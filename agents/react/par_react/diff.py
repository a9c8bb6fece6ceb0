"""The run's changes as a patch that `git apply` accepts."""

import difflib
from collections.abc import Iterator

from par_react.project import Project
from par_worker.edits import split_lines


def make_diff(project: Project) -> str:
    return "".join(line for path in sorted(project.written) for line in _file_diff(project, path))


def _file_diff(project: Project, path: str) -> Iterator[str]:
    before, after = project.original.get(path), project.written[path]
    old_name, new_name = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield f"diff --git {old_name} {new_name}\n"
    if not isinstance(before, str):
        yield "new file mode 100644\n"
        before, old_name = "", "/dev/null"
    for line in difflib.unified_diff(split_lines(before), split_lines(after), old_name, new_name):
        yield line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"


def _quoted(name: str) -> str:
    """Git's C-style quoting, for a name that a header line could not carry as it is."""
    if name.isprintable() and not set(name) & set(' "\\'):
        return name
    plain = set(range(0x20, 0x7F)) - set(b'"\\')
    escaped = (chr(byte) if byte in plain else f"\\{byte:03o}" for byte in name.encode())
    return f'"{"".join(escaped)}"'
