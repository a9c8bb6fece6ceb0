"""The run's own copy of the files. It lives in memory, so no path can lead to the disk."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from par_react.errors import ActionFailed
from par_worker.files import clean_path as clean_file_path

Content = str | bytes


def clean_path(path: str) -> str:
    """The normal form of a path inside the project; "." is its root."""
    normal = posixpath.normpath(path)
    try:
        return normal if normal == "." else clean_file_path(normal)
    except ValueError as error:
        raise ActionFailed(f"{error}.") from None


def is_under(path: str, folder: str) -> bool:
    return folder in (".", path) or path.startswith(folder + "/")


@dataclass(frozen=True)
class Project:
    original: Mapping[str, Content]
    written: dict[str, str]
    scope: Sequence[str] = (".",)

    def narrowed(self, paths: Sequence[str]) -> "Project":
        """A view of the same files that can see and change only these files and folders."""
        return replace(self, scope=[self._allowed(path) for path in paths])

    def files(self, under: str = ".") -> dict[str, Content]:
        folder = clean_path(under)
        return {
            path: content
            for path, content in sorted({**self.original, **self.written}.items())
            if is_under(path, folder) and self._in_scope(path)
        }

    def find(self, path: str) -> Content | None:
        path = self._allowed(path)
        return self.written.get(path, self.original.get(path))

    def read(self, path: str) -> str:
        content = self.find(path)
        if isinstance(content, bytes):
            raise ActionFailed(f"{path} is a binary file of {len(content)} bytes.")
        if content is not None:
            return content
        if self.files(path):
            raise ActionFailed(f"{path} is a folder. Use list_files.")
        name = posixpath.basename(path)
        namesakes = [each for each in self.files() if posixpath.basename(each) == name]
        fix = f"Did you mean {', '.join(namesakes[:5])}?" if namesakes else "Use list_files."
        raise ActionFailed(f"There is no file {path}. {fix}")

    def write(self, path: str, text: str) -> None:
        path = self._allowed(path)
        if ".git" in path.lower().split("/"):
            raise ActionFailed("Files under .git can't be written.")
        if isinstance(self.original.get(path), bytes):
            raise ActionFailed(f"{path} is a binary file, and only text can be written.")
        if "\0" in text:
            raise ActionFailed("Text can't hold a NUL character. Write it as an escape.")
        if path == ".":
            raise ActionFailed("Give the path of a file, not of the project's root.")
        for other in (*self.original, *self.written):
            if other != path and (is_under(other, path) or is_under(path, other)):
                raise ActionFailed(f"{path} clashes with {other}: a name is a file or a folder.")
        if text == self.original.get(path):
            self.written.pop(path, None)
        else:
            self.written[path] = text

    @property
    def state(self) -> int:
        """A hash of the files' content, which returns to its old value when an edit is undone."""
        return hash(frozenset(self.written.items()))

    def _in_scope(self, path: str) -> bool:
        return any(is_under(path, allowed) for allowed in self.scope)

    def _allowed(self, path: str) -> str:
        path = clean_path(path)
        if not self._in_scope(path):
            raise ActionFailed(f"{path} is not among your paths: {', '.join(self.scope)}.")
        return path
