"""`ctx.state`: a small JSON object in the workspace, safe across threads and processes."""

import fcntl
import json
import os
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FORMAT = 1


class State(MutableMapping[str, Any]):
    """Each read sees the file as it is now, and each assignment is one atomic write."""

    def __init__(self, workspace: Path) -> None:
        self._path = workspace / "state.json"

    @contextmanager
    def edit(self) -> Iterator[dict[str, Any]]:
        """Read, change and write under one lock. Don't await inside: the lock blocks the loop."""
        with self.edit_document() as document:
            yield document["values"]

    @contextmanager
    def edit_document(self) -> Iterator[dict[str, Any]]:
        """The same for the whole file, where a workflow keeps its last run beside `values`."""
        with open(self._path.with_name(".state.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            document = self.document()
            yield document
            write_atomically(self._path, json.dumps(document, indent=2).encode())

    def document(self) -> dict[str, Any]:
        try:
            document = json.loads(self._path.read_bytes())
        except FileNotFoundError:
            return {"format": FORMAT, "values": {}}
        except ValueError:
            document = None
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(
                f"{self._path} is not in ctx.state's format {FORMAT}. "
                "Move it aside, or use the PAR release that wrote it."
            )
        return document

    def __getitem__(self, key: str) -> Any:
        return self.document()["values"][key]

    def __setitem__(self, key: str, value: Any) -> None:
        with self.edit() as values:
            values[key] = value

    def __delitem__(self, key: str) -> None:
        with self.edit() as values:
            del values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.document()["values"]))

    def __len__(self) -> int:
        return len(self.document()["values"])


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the old content or the new, and after a power cut the new."""
    draft = path.with_name(f".draft-{os.urandom(6).hex()}")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
