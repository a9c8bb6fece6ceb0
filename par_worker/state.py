"""`ctx.state`: a small JSON object in the workspace, safe across threads and processes."""

import asyncio
import copy
import fcntl
import json
import os
import threading
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from par_wire.disk import write_atomically

FORMAT = 1
_LOOP_PATIENCE = 10.0


@dataclass(frozen=True)
class _Edit:
    document: dict[str, Any]
    thread: int
    task: "asyncio.Task[Any] | None"


class _Editors:
    """Serialises this process's edits of one file. With `flock` alone it could deadlock itself."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: _Edit | None = None
        self._token: Token[_Edit | None] | None = None
        # The tasks that an edit starts inherit this, and so does `asyncio.to_thread`.
        self._enclosing: ContextVar[_Edit | None] = ContextVar("state_edit", default=None)

    def own_document(self) -> dict[str, Any] | None:
        """The document, if this very task, thread or generator is editing it."""
        edit, token = self._open, self._token
        if not (edit and token and edit is self._enclosing.get() and edit.task is _whoami()[1]):
            return None
        # A sync generator changes threads between items, and keeps its context. A token can be
        # reset only in the context that made it, which tells that context from a copy of it.
        try:
            self._enclosing.reset(token)
        except (ValueError, RuntimeError):
            return None
        self._token = self._enclosing.set(edit)
        return edit.document

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait for the edits of other threads, or raise where the wait could never end."""
        edit, (thread, task) = self._open, _whoami()
        if edit and (edit is self._enclosing.get() or (edit.task and edit.thread == thread)):
            raise RuntimeError(
                "ctx.state can't be changed while another task or thread waits inside "
                "`with ctx.state.edit()`. Move the `await` out of that block."
            )
        # A sync handler that holds the lock may be waiting for the loop that this call blocks.
        if not self._lock.acquire(timeout=_LOOP_PATIENCE if task else -1):
            raise RuntimeError(
                f"Another thread has held ctx.state for {_LOOP_PATIENCE:g} s. "
                "Move slow work and ctx.sync calls out of `with ctx.state.edit()`."
            )
        try:
            yield
        finally:
            self._open = None
            self._enclosing.set(None)
            self._lock.release()

    def begin(self, document: dict[str, Any]) -> None:
        self._open = _Edit(document, *_whoami())
        self._token = self._enclosing.set(self._open)


def _whoami() -> "tuple[int, asyncio.Task[Any] | None]":
    try:
        return threading.get_ident(), asyncio.current_task()
    except RuntimeError:  # This thread runs no loop.
        return threading.get_ident(), None


_editors: dict[str, _Editors] = {}
# A forked child has none of the threads that would release these locks.
os.register_at_fork(after_in_child=_editors.clear)


class State(MutableMapping[str, Any]):
    """Each read sees the file as it is now, and each assignment is one atomic write.

    Inside `edit()`, the reads and writes of the same task or thread are part of that edit.
    """

    def __init__(self, workspace: Path) -> None:
        self._path = workspace / "state.json"
        self._real_workspace = os.path.realpath(workspace)

    @contextmanager
    def edit(self) -> Iterator[dict[str, Any]]:
        """Read, change and write under one lock. Don't await inside: other tasks can't write."""
        with self.edit_document() as document:
            yield document["values"]

    @contextmanager
    def edit_document(self) -> Iterator[dict[str, Any]]:
        """The same for the whole file, where a workflow keeps its last run beside `values`."""
        editors = self._editors()
        if (document := editors.own_document()) is not None:
            yield document
            return
        with editors.turn(), open(self._path.with_name(".state.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            editors.begin(document := self.document())
            yield document
            write_atomically(self._path, json.dumps(document, indent=2).encode())

    def _editors(self) -> _Editors:
        return _editors.setdefault(self._real_workspace, _Editors())

    def document(self) -> dict[str, Any]:
        if (edited := self._editors().own_document()) is not None:
            return copy.deepcopy(edited)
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
