"""The libraries that each agent was seen to load. They are kept, so a restart of PAR gains too."""

import asyncio
import contextlib
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter

from par_wire.disk import write_atomically

_FORMAT = 1
# An agent joins others in a template only if that still has this much of each one's list.
_SHARE_KEPT = 0.8


@dataclass(frozen=True)
class ImportList:
    kind: str
    private: list[str]
    digest: str
    modules: tuple[str, ...]
    statements: dict[str, list[int]]
    steady: bool
    cut_because: str
    layer: str = ""  # As in `Plan`.


_STORED = TypeAdapter(ImportList)


class ImportLists:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lists: dict[str, ImportList] | None = None
        self._turn = asyncio.Lock()

    async def load(self) -> dict[str, ImportList]:
        """By agent."""
        if self._lists is None:
            stored = await asyncio.to_thread(dict, self._read())
            self._lists = stored if self._lists is None else self._lists
        return self._lists

    def peek(self, agent: str) -> ImportList | None:
        return (self._lists or {}).get(agent)

    async def put(self, agent: str, found: ImportList | None) -> None:
        lists, path = await self.load(), self._folder / f"{agent}.json"
        if lists.get(agent) == found:
            return
        if found:
            lists[agent] = replace(found, modules=_shared(found.modules))
        else:
            del lists[agent]
        async with self._turn:
            with contextlib.suppress(OSError):  # It is then learned again after a restart.
                await asyncio.to_thread(_write, path, found)

    async def group(self, agent: str) -> tuple[dict[str, ImportList], list[str]]:
        """The agents that can share a template with this one, and the modules that all load."""
        lists = await self.load()
        own = lists[agent]
        members, common, longest = {agent: own}, _as_set(own.modules), len(own.modules)
        for name, other in lists.items():
            if other.kind == own.kind:
                both = common if other.modules is own.modules else common & _as_set(other.modules)
                if len(both) >= _SHARE_KEPT * max(longest, len(other.modules)):
                    members[name], common = other, both
                    longest = max(longest, len(other.modules))
        return members, [name for name in own.modules if name in common]

    def _read(self) -> Iterator[tuple[str, ImportList]]:
        for path in self._folder.glob("*.json"):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                if (stored := json.loads(path.read_bytes()))["format"] == _FORMAT:
                    found = _STORED.validate_python(stored)
                    yield path.stem, replace(found, modules=_shared(found.modules))


def _write(path: Path, found: ImportList | None) -> None:
    if found is None:
        path.unlink(missing_ok=True)
    else:
        path.parent.mkdir(exist_ok=True, mode=0o700)
        write_atomically(path, json.dumps({"format": _FORMAT, **asdict(found)}).encode())


@lru_cache(32)
def _shared(modules: tuple[str, ...]) -> tuple[str, ...]:
    """One copy for all the agents that have the same list."""
    return tuple(map(sys.intern, modules))


_as_set = lru_cache(32)(frozenset[str])
