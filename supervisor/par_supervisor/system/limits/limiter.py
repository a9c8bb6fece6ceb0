"""Choose a mechanism for each limit, and run the sweeps that the mechanisms need."""

import asyncio
import errno
import logging
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

from apkg_tools.manifest import Resources
from par_supervisor.core.errors import out_of_files
from par_supervisor.core.tasks import Tasks
from par_supervisor.system.limits import process_stats
from par_supervisor.system.limits.cgroup import WorkerCgroup
from par_supervisor.system.limits.discovery import (
    CONTROLLERS,
    PROC_SELF,
    Hierarchy,
    usable_hierarchies,
)
from par_supervisor.system.limits.group import Group
from par_supervisor.system.limits.parent_cgroup import Branch
from par_worker.sandbox.marks import kill_marked_once

log = logging.getLogger(__name__)

_FALLBACKS = {"memory": "watchdog", "cpu": "throttle", "processes": "watchdog"}
_CGROUP_INTERVAL = 1.0
_CGROUP_PAUSE = 1.0  # The kernel enforces these limits, and the check only explains an exit.
_SWEEP_INTERVAL = 0.1
_BUSY_INTERVAL = 0.025
_LONGEST_INTERVAL = 1.0
_REST_PER_WORK = 40  # so each loop takes at most a fortieth of a core
_GROUPS_PER_TURN = 32


class Limiter:
    """Lock the data folder first: creating this kills what is left in the label's cgroups."""

    def __init__(self, label: str, proc: Path = PROC_SELF, saved: list[Any] | None = None) -> None:
        """Given what an earlier supervisor has `saved`, it uses that one's cgroups as they are."""
        if not re.fullmatch(r"[\w.-]{1,200}", label):
            raise ValueError(f"{label!r} can't name a cgroup. Use letters, digits, '.' and '-'.")
        self._branches = [
            Branch(Hierarchy(Path(own), version, frozenset(names)), f"par-{label}", exists=True)
            for own, version, names in saved or ()
        ]
        for hierarchy in usable_hierarchies(proc) if saved is None else ():
            try:
                self._branches.append(Branch(hierarchy, f"par-{label}"))
            except OSError as error:
                log.warning(
                    "Can't use the cgroup %s, so PAR watches instead: %s", hierarchy.own, error
                )
        usable = {name for branch in self._branches for name in branch.hierarchy.controllers}
        self.mechanisms = {
            limit: "cgroup" if controller in usable else _FALLBACKS[limit]
            for limit, controller in CONTROLLERS.items()
        }
        self._groups: dict[int, Group] = {}
        self._tasks = Tasks()
        self._some_are_busy = asyncio.Event()

    def start(self) -> None:
        self._tasks.start(self._repeat(self._check_cgroups, _CGROUP_INTERVAL))
        if set(self.mechanisms.values()) != {"cgroup"}:
            self._tasks.start(self._repeat(self._sweep, _SWEEP_INTERVAL))
            self._tasks.start(self._repeat(self._inspect_busy, _BUSY_INTERVAL))

    def save(self) -> list[Any]:
        hierarchies = (branch.hierarchy for branch in self._branches)
        return [[str(each.own), each.version, list(each.controllers)] for each in hierarchies]

    def release(self) -> None:
        """Leave every tree to a successor."""
        self._release_all()
        self._groups = {}

    def add(self, mark: int, resources: Resources, exists: bool = False) -> Group:
        """Call before the worker starts. Raises OSError if its cgroup can't be made."""
        if mark in self._groups:
            raise ValueError(f"The mark {mark} is in use. Give each worker its own.")
        cgroup = WorkerCgroup(self._branches, mark)

        def forget() -> None:
            if self._groups.get(mark) is group:
                del self._groups[mark]

        group = self._groups[mark] = Group(mark, resources, cgroup, forget, exists)
        return group

    async def close(self) -> None:
        """Kill every tree that is left, and remove all that was made."""
        await self._tasks.close()
        kill_marked_once(self._groups.__contains__)  # so they die together, not one by one
        for group in list(self._groups.values()):
            await group.destroy()
            await asyncio.sleep(0)
        for branch in self._branches:
            branch.remove()

    async def _repeat(self, step: Callable[[], Awaitable[float]], interval: float) -> None:
        """Run `step` for ever. It returns its CPU time, and a costly step is run less often."""
        rest = interval
        try:
            while True:
                await asyncio.sleep(rest)
                try:
                    cost = await step()
                except Exception as error:
                    if isinstance(error, OSError) and error.errno == errno.EMFILE:
                        log.warning("The workers' limits can't be checked. %s", out_of_files())
                    else:
                        log.exception("Checking the workers' limits failed; trying again")
                    self._release_all()
                    cost = _LONGEST_INTERVAL
                rest = min(max(interval, cost * _REST_PER_WORK), _LONGEST_INTERVAL)
        finally:
            self._release_all()

    async def _check_cgroups(self) -> float:
        for count, group in enumerate(list(self._groups.values()), 1):
            group.check_cgroup()
            if count % _GROUPS_PER_TURN == 0:
                await asyncio.sleep(_CGROUP_PAUSE)
        return 0.0

    async def _sweep(self) -> float:
        if not self._groups:
            return 0.0
        began = time.thread_time()
        trees: dict[Group, list[int]] = {group: [] for group in self._groups.values()}
        for pid, mark in process_stats.members({group.mark: group.pid for group in trees}):
            trees[self._groups[mark]].append(pid)
        listing = time.thread_time() - began
        return listing + await self._inspect(trees.items())

    async def _inspect_busy(self) -> float:
        await self._some_are_busy.wait()
        self._some_are_busy.clear()
        return await self._inspect([(group, None) for group in self._groups.values() if group.busy])

    async def _inspect(self, trees: Iterable[tuple[Group, list[int] | None]]) -> float:
        cost = 0.0
        for count, (group, pids) in enumerate(trees, 1):
            began = time.thread_time()
            near_memory_limit = group.inspect(pids)
            cost += time.thread_time() - began
            if group.busy:
                self._some_are_busy.set()
            if near_memory_limit:
                await group.enforce_memory()
            elif count % _GROUPS_PER_TURN == 0:
                await asyncio.sleep(0)
        return cost

    def _release_all(self) -> None:
        for group in self._groups.values():
            group.release()
