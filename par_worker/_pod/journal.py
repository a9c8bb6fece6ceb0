"""driver.json: how far a pod's schedule has fired, and the runs that have not ended."""

import asyncio
import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, PrivateAttr, ValidationError

from apkg_tools.errors import PackageError
from par_wire.disk import write_atomically
from par_worker._workflow.execution import MemorySteps


class OpenRun(BaseModel):
    id: str = Field(default_factory=lambda: os.urandom(8).hex())
    input: dict[str, Any]
    crashes: int = 0
    checkpoint: Any = None  # Only from a release that stored no steps.
    steps: dict[str, Any] = {}


class Journal(BaseModel):
    """All in one file, so that a slot is used up in the same write that opens its run."""

    format: Literal[1] = 1
    schedule: str = ""
    fired_until: float = 0
    run: OpenRun | None = None
    # The open runs after the first, which only `overlap: allow` makes.
    overlapping: list[OpenRun] = Field(default=[], exclude_if=lambda runs: not runs)
    _path: Path
    _writing: asyncio.Lock = PrivateAttr(default_factory=asyncio.Lock)  # Keeps writes in order.

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            journal = cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            journal = cls()
        except ValidationError:
            fix = "Remove it, or use the PAR release that wrote it."
            raise PackageError(f"{path} is not in this release's format. {fix}") from None
        journal._path = path
        return journal

    @property
    def runs(self) -> list[OpenRun]:
        return [self.run, *self.overlapping] if self.run else []

    def open_run(self, input: dict[str, Any]) -> OpenRun:
        """Add a run, which the next `write` stores."""
        self.run, *self.overlapping = [*self.runs, OpenRun(input=input)]
        return self.runs[-1]

    async def close_run(self, run: OpenRun) -> None:
        left = [other for other in self.runs if other is not run]
        self.run, self.overlapping = left[0] if left else None, left[1:]
        await self.write()

    async def write(self) -> None:
        async with self._writing:
            await asyncio.to_thread(write_atomically, self._path, self.model_dump_json().encode())


class JournalSteps(MemorySteps):
    def __init__(self, journal: Journal, run: OpenRun) -> None:
        super().__init__(run.id, run.steps, run.checkpoint)
        self._journal = journal
        self._run = run

    async def keep(self) -> None:
        self._run.crashes = 0  # Only crashes with no progress between them count.
        await self._journal.write()
