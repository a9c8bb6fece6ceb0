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
        with open(self._path.with_name(".state.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            document = self._read()
            yield document["values"]
            draft = self._path.with_name(".state.json.new")
            with open(draft, "w", encoding="utf-8") as file:
                json.dump(document, file, indent=2)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)

    def _read(self) -> dict[str, Any]:
        try:
            document = json.loads(self._path.read_bytes())
        except FileNotFoundError:
            return {"format": FORMAT, "values": {}}
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError(
                f"{self._path} is not in ctx.state's format {FORMAT}. "
                "Move it aside, or use the PAR release that wrote it."
            )
        return document

    def __getitem__(self, key: str) -> Any:
        return self._read()["values"][key]

    def __setitem__(self, key: str, value: Any) -> None:
        with self.edit() as values:
            values[key] = value

    def __delitem__(self, key: str) -> None:
        with self.edit() as values:
            del values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._read()["values"]))

    def __len__(self) -> int:
        return len(self._read()["values"])
