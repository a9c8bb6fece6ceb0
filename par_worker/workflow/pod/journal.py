"""What a pod's own runs leave on disk: how far the schedule has fired, and a run under way."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from apkg_tools.errors import PackageError
from par_worker.state import write_atomically


class OpenRun(BaseModel):
    id: str = Field(default_factory=lambda: os.urandom(8).hex())
    input: dict[str, Any]
    crashes: int = 0
    checkpoint: Any = None


class Journal(BaseModel):
    """One file, so that a slot is used up in the same write that opens its run."""

    format: Literal[1] = 1
    schedule: str = ""
    fired_until: float = 0
    run: OpenRun | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError:
            fix = "Remove it, or use the PAR release that wrote it."
            raise PackageError(f"{path} is not in this release's format. {fix}") from None

    async def write(self, path: Path) -> None:
        await asyncio.to_thread(write_atomically, path, self.model_dump_json().encode())


@dataclass(frozen=True)
class JournalCheckpoints:
    journal: Journal
    run: OpenRun
    path: Path

    @property
    def id(self) -> str:
        return self.run.id

    @property
    def checkpoint(self) -> Any:
        return self.run.checkpoint

    async def save(self, checkpoint: Any) -> None:
        self.run.checkpoint, self.run.crashes = checkpoint, self._crashes_after(checkpoint)
        await self.journal.write(self.path)

    def _crashes_after(self, checkpoint: Any) -> int:
        """Only crashes with no progress between them count against a run."""
        return self.run.crashes if checkpoint == self.run.checkpoint else 0
