"""Gives each step a position that is the same in every attempt, however its tasks interleave.

A branch is one task of a run. It is named after where its parent made it, and it numbers its own
steps. Positions are stored, so how they are made must never change.
"""

from __future__ import annotations

import asyncio
import contextvars
import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from par_worker._runtime.blocking import BLOCKING_CALL

# None inside a step, where nothing more is stored. Unset in a thread that the handler started.
BRANCH: contextvars.ContextVar[Branch | None] = contextvars.ContextVar("par_branch")


class Branches:
    """The live branches of one attempt. The task that makes this is the first."""

    def __init__(self) -> None:
        self.clock = itertools.count(1)  # Orders what happens within the attempt.
        self.root = Branch(self, None, "")
        self.live = {self.root}
        self.has_forked = False
        loop = asyncio.get_running_loop()
        if not isinstance(factory := loop.get_task_factory(), _TaskFactory):
            loop.set_task_factory(_TaskFactory(factory))
        BRANCH.set(self.root)

    @property
    def all_blocked(self) -> bool:
        """Whether each branch waits in a step, or has children that it presumably waits for."""
        return all(branch.blocked or branch.children for branch in self.live)


class Branch:
    def __init__(self, tree: Branches, parent: Branch | None, name: str) -> None:
        self.tree = tree
        self.parent = parent
        self.born = next(tree.clock)
        self.blocked = self.children = 0
        # The streams that it is reading. Their items may decide its next step.
        self.streams: set[asyncio.Task[Any]] = set(parent.streams) if parent else set()
        self._name = name
        self._steps = 0
        # By coroutine name, so that a task that a library starts only now and then shifts no other.
        self._forks: Counter[str] = Counter()

    def next_position(self) -> str:
        self._steps += 1
        self._forks.clear()
        return f"{self._name}.{self._steps}"

    def fork(self, label: str) -> Branch:
        self._forks[label] += 1
        name = digest(f"{self._name}.{self._steps}/{label}/{self._forks[label]}".encode())
        self.tree.live.add(child := Branch(self.tree, self, name))
        self.tree.has_forked = True
        self.children += 1
        return child

    def end(self, _task: object) -> None:
        self.tree.live.discard(self)
        if self.parent is not None:
            self.parent.children -= 1

    def lineage(self) -> Iterator[Branch]:
        """Itself, and then its ancestors."""
        branch: Branch | None = self
        while branch is not None:
            yield branch
            branch = branch.parent


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=10).hexdigest()


class _TaskFactory:
    """Makes each task that a branch creates a branch of its own."""

    def __init__(self, inner: Callable[..., Any] | None) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        context = options.get("context")
        parent = BRANCH.get(None) if context is None else context.get(BRANCH)
        label = getattr(coroutine, "__name__", "")
        # A thread that is blocked in `ctx.sync` lends its own branch to the task that serves it.
        child = parent.fork(label) if parent and label != BLOCKING_CALL else None
        if child:
            options["context"] = contextvars.copy_context() if context is None else context.copy()
            options["context"].run(BRANCH.set, child)
        if self._inner is None:
            task = asyncio.Task(coroutine, loop=loop, **options)
        else:
            task = self._inner(loop, coroutine, **options)
        if child:
            task.add_done_callback(child.end)
        return task
