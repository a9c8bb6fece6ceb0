"""driver.json: how far a pod's schedule has fired, and the runs that have not ended."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from apkg_tools.errors import PackageError
from par_worker.state import write_atomically


class OpenRun(BaseModel):
    id: str = Field(default_factory=lambda: os.urandom(8).hex())
    input: dict[str, Any]
    crashes: int = 0
    checkpoint: Any = None


class _Stored(BaseModel):
    format: Literal[1] = 1
    schedule: str = ""
    fired_until: float = 0
    run: OpenRun | None = None
    # The open runs after the first, which only `overlap: allow` makes.
    overlapping: list[OpenRun] = Field(default=[], exclude_if=lambda runs: not runs)


class Journal:
    """All in one file, so that a slot is used up in the same write that opens its run."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writing = asyncio.Lock()  # So that an older state never lands after a newer one.
        self.load()

    def load(self) -> None:
        try:
            stored = _Stored.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            stored = _Stored()
        except ValidationError:
            fix = "Remove it, or use the PAR release that wrote it."
            raise PackageError(f"{self._path} is not in this release's format. {fix}") from None
        self.schedule, self.fired_until = stored.schedule, stored.fired_until
        self.runs = [stored.run, *stored.overlapping] if stored.run else []

    def open_run(self, input: dict[str, Any]) -> OpenRun:
        """Add a run, which the next `write` stores."""
        self.runs.append(run := OpenRun(input=input))
        return run

    async def close_run(self, run: OpenRun) -> None:
        self.runs.remove(run)
        await self.write()

    async def write(self) -> None:
        async with self._writing:
            stored = _Stored(
                schedule=self.schedule,
                fired_until=self.fired_until,
                run=self.runs[0] if self.runs else None,
                overlapping=self.runs[1:],
            )
            await asyncio.to_thread(write_atomically, self._path, stored.model_dump_json().encode())


@dataclass(frozen=True)
class JournalCheckpoints:
    journal: Journal
    run: OpenRun

    @property
    def id(self) -> str:
        return self.run.id

    @property
    def checkpoint(self) -> Any:
        return self.run.checkpoint

    async def save(self, checkpoint: Any) -> None:
        if checkpoint != self.run.checkpoint:  # Only crashes with no progress between them count.
            self.run.checkpoint, self.run.crashes = checkpoint, 0
        await self.journal.write()
