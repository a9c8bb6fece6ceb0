"""The full record of a run, one JSON object a line, written as it happens."""

import json
import logging
import os
from datetime import UTC, datetime
from pathlib import Path

FORMAT = 1
FOLDER = "trajectories"

logger = logging.getLogger(__name__)


class Trajectory:
    def __init__(self, workspace: Path) -> None:
        started = datetime.now(UTC).strftime("%Y%m%dT%H%M%S%f")
        self.name = f"{FOLDER}/{started}-{os.urandom(4).hex()}.jsonl"
        self._file = workspace / self.name

    def write(self, kind: str, **fields: object) -> None:
        record = {"format": FORMAT, "type": kind, "time": datetime.now(UTC).isoformat(), **fields}
        try:
            self._file.parent.mkdir(exist_ok=True)
            with self._file.open("a") as file:
                file.write(json.dumps(record) + "\n")
        except OSError as error:  # A full disk should not cost the caller the result as well.
            logger.warning("Could not write %s: %s", self.name, error)

    def remove_oldest(self, keep: int) -> None:
        for file in sorted(self._file.parent.glob("*.jsonl"))[:-keep]:
            file.unlink(missing_ok=True)
