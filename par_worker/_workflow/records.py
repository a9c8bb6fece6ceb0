"""What the engine records of its runs: their status in state.json, their steps in history.log."""

import fcntl
import json
import logging
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from apkg_tools.workflow_format.files import HISTORY_FILE, OLDER_HISTORY_FILE
from par_worker._workflow.files import own_file
from par_worker.state import State

# `state.last_run` before any run has succeeded: everything is newer.
NEVER = "1970-01-01T00:00:00.000000Z"
_MOST_RECEIPTS = 100
_HISTORY_FORMAT = 1
LARGEST_HISTORY = 2**20
log = logging.getLogger("par")


@dataclass(frozen=True)
class Records:
    """Kept beside the workflow's own values. Each method uses the file: call it in a thread."""

    state: State
    run_id: str
    _ended: threading.Event = field(default_factory=threading.Event, init=False)

    def values(self) -> dict[str, Any]:
        return dict(self.state.document()["values"])

    def last_outcome(self) -> tuple[str, str | None]:
        """The start of the last run that succeeded, and the status of the latest run."""
        document = self.state.document()
        return document.get("last_run") or NEVER, document.get("status")

    def note_status(self, status: str, error: str | None = None, started: str = NEVER) -> None:
        """Record this run's status. A success also moves `last_run` on to `started`."""
        with self.state.edit_document() as document:
            if status != "running":
                self._ended.set()
            elif self._ended.is_set():  # It was stopped before its thread came to note the start.
                return
            last_run = document.get("last_run")
            if status == "succeeded":
                last_run = max(started, last_run or NEVER)
            document.update(last_run=last_run, status=status, run=self.run_id, error=error)

    def overwrite_values(self, changes: dict[str, Any]) -> None:
        with self.state.edit() as values:
            values.update(changes)

    def set_values(self, changes: dict[str, Any], seen: dict[str, Any], position: str) -> bool:
        """Compare and set: returns False and changes nothing if a value is no longer as `seen`.

        The change and its receipt are one write. A run that dies before the step is stored
        finds the receipt when it resumes, and does not add to a counter twice.
        """
        with self.state.edit_document() as document:
            values = document["values"]
            if any(values.get(key) != seen.get(key) for key in changes):
                return False
            values.update(changes)
            receipts = document.setdefault("receipts", {})
            receipts[self.run_id] = {"position": position, "changes": changes}
            for run_id in list(receipts)[:-_MOST_RECEIPTS]:
                del receipts[run_id]
            return True

    def already_set(self, position: str) -> dict[str, Any] | None:
        receipt = self.state.document().get("receipts", {}).get(self.run_id)
        return receipt["changes"] if receipt and receipt["position"] == position else None

    def drop_receipt(self) -> None:
        with self.state.edit_document() as document:
            document.get("receipts", {}).pop(self.run_id, None)
            if not document.get("receipts"):
                document.pop("receipts", None)


def now() -> str:
    """The UTC time, in a fixed width so that two such times compare correctly as text."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def append_history(workspace: Path, entry: dict[str, Any]) -> None:
    """One JSON line for each thing that a workflow did. It holds no inputs or results."""
    line = json.dumps({"format": _HISTORY_FORMAT, "time": now(), **entry}).encode() + b"\n"
    path = workspace / HISTORY_FILE
    try:
        with own_file(workspace, "history.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if path.exists() and path.stat().st_size + len(line) > LARGEST_HISTORY:
                path.replace(workspace / OLDER_HISTORY_FILE)
            with path.open("ab") as file:
                file.write(line)
    except OSError as error:
        # Only warn: failing the step after it has acted would make a resume repeat it.
        log.warning("Could not write %s: %s", HISTORY_FILE, error)
