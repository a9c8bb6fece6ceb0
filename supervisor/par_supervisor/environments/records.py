"""What each environment resolved to, in `resolved/KEY.json`, so that it never changes unasked."""

import asyncio
import json
from pathlib import Path
from typing import Any

from par_supervisor.core.data_folder import write_private

FORMAT = 1
Record = dict[str, Any]


class Records:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Those that this run has used, in case their files are deleted.
        self._used: dict[str, Record] = {}

    def get(self, key: str) -> Record | None:
        return self._used.get(key) or self._stored(key)

    def is_stored(self, key: str) -> bool:
        return self._file(key).exists()

    async def put(self, key: str, record: Record) -> None:
        record = {"format": FORMAT, **record}
        if record != self._stored(key):
            await asyncio.to_thread(write_private, self._file(key), json.dumps(record))
        self._used[key] = record

    def unused(self, keys: set[str]) -> list[Path]:
        """Forget all but these, and return the files to delete."""
        self._used = {key: record for key, record in self._used.items() if key in keys}
        return [file for file in self._folder.iterdir() if file.stem not in keys]

    def without_folders(self, present: set[str]) -> list[Path]:
        """Forget those whose folders are not among these, and return the files to delete."""
        stored = {file.stem: self.get(file.stem) or {} for file in self._folder.glob("*.json")}
        gone = [key for key, record in stored.items() if record.get("folder") not in present]
        for key in gone:
            self._used.pop(key, None)
        return list(map(self._file, gone))

    def _file(self, key: str) -> Path:
        return self._folder / f"{key}.json"

    def _stored(self, key: str) -> Record | None:
        try:
            record: Record = json.loads(self._file(key).read_text())
        except (FileNotFoundError, ValueError):
            return None
        return record if record.get("format") == FORMAT else None
