"""history.log: one JSON line for each thing that a workflow did. It holds no inputs or results."""

import fcntl
import json
import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from apkg_tools.workflow_format.files import HISTORY_FILE, OLDER_HISTORY_FILE
from par_worker._workflow.files import own_file

FORMAT = 1
LARGEST = 2**20
log = logging.getLogger("par")


def now() -> str:
    """The UTC time, in a fixed width so that two such times compare correctly as text."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def append_history(workspace: Path, entry: dict[str, Any]) -> None:
    line = json.dumps({"format": FORMAT, "time": now(), **entry}).encode() + b"\n"
    path = workspace / HISTORY_FILE
    try:
        with own_file(workspace, "history.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if path.exists() and path.stat().st_size + len(line) > LARGEST:
                path.replace(workspace / OLDER_HISTORY_FILE)
            with path.open("ab") as file:
                file.write(line)
    except OSError as error:
        # Only warn: failing the step after it has acted would make a resume repeat it.
        log.warning("Could not write %s: %s", HISTORY_FILE, error)
