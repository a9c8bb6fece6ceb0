"""Decides which templates there are, and which one a worker starts from.

An agent's first worker is a new interpreter, and reports what it imported. A template loads only
modules that each of its members reported, so no agent chooses what another loads.
"""

import asyncio
import contextlib
import sys
from dataclasses import replace
from pathlib import Path

from apkg_tools.manifest import Manifest
from apkg_tools.parsing.units import format_size
from par_supervisor.core.handover import Part
from par_supervisor.core.settings import Settings
from par_supervisor.core.tasks import Tasks
from par_supervisor.environments.environment import Environment
from par_supervisor.packages.store import PackageStore
from par_supervisor.store.revision import Revision
from par_supervisor.workers.mounts import resolve_mounts
from par_supervisor.workers.network import Networks
from par_supervisor.workers.templates.kind import Access, Kind
from par_supervisor.workers.templates.lists import ImportList, ImportLists
from par_supervisor.workers.templates.plan import Plan
from par_supervisor.workers.templates.template import Means, Template, Unusable
from par_supervisor.workers.worker import Worker

# Fewer modules than this load about as fast as a template of their own would fork.
_FEWEST_MODULES = 100
# Deploys often come in a row, and one template then serves them all.
_QUIET_SECONDS = 3.0


class Templates:
    def __init__(
        self, settings: Settings, means: Means, packages: PackageStore, networks: Networks
    ) -> None:
        self._networks = networks
        self._settings, self._means, self._packages = settings, means, packages
        self._lists = ImportLists(means.data.root / "imports")
        self._templates: list[Template] = []
        self._refused: dict[str, str] = {}  # By agent: why no template could be made for it.
        self._wanted: dict[str, tuple[Kind, Manifest]] = {}
        self._tasks = Tasks()
        self._preparing: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._tasks.start(self._lists.load())

    def describe(self, manifest: Manifest) -> tuple[bool, str | None] | None:
        """Whether a template awaits this agent, and why it has none or one with less in it.

        None for an agent that loads too little to need one.
        """
        name, known = manifest.name, self._lists.peek(manifest.name)
        if known is None:
            obstacle = _has_libraries(manifest) and self._obstacle(manifest)
            return (False, obstacle) if obstacle else None
        if len(known.modules) < _FEWEST_MODULES and not known.cut_because:
            return None
        reason = self._refused.get(name) or known.cut_because or None
        return self._find(name, known.kind) is not None, reason

    async def plan(self, revision: Revision, environment: Environment) -> Plan:
        """If a template is due and missing, this makes it, which takes as long as a start."""
        manifest, settings = revision.manifest, self._settings
        mounts = resolve_mounts(revision.grants.mounts, self._means.data, settings)
        access = Access(mounts, *self._networks.mode(revision))
        if not _has_libraries(manifest) or self._obstacle(manifest):
            return Plan(access)
        kind = Kind.of(revision, environment, settings, access)
        plan = Plan(access, kind, layer=str(environment.path) if environment.libraries else "")
        known = (await self._lists.load()).get(manifest.name)
        if known is None or (known.kind, known.private) != (kind.key, kind.private):
            return replace(plan, record=True)
        (self._means.data.workspaces / manifest.name).mkdir(exist_ok=True)  # To be granted.
        template = self._find(manifest.name, kind.key)
        # A fork gets copies of code that is newer than its template, but builds record their paths.
        fixed = self._code(revision.package.digest, plan.layer) if manifest.setup else []
        if template and not template.reaches(*fixed):
            await self.drop(template)
            template = None
        if known.digest != revision.package.digest:
            # This version may import something else, so no template is made for its sake.
            template = template if known.steady else None
            return replace(plan, record=True, template=template, borrowed=known)
        if template is None and len(known.modules) >= _FEWEST_MODULES:
            template = await asyncio.shield(self._tasks.start(self._make(kind, manifest)))
        return replace(plan, template=template if template and template.reaches(*fixed) else None)

    async def note_start(self, revision: Revision, plan: Plan, worker: Worker, ahead: bool) -> None:
        """`ahead` has its template made now, in the background, and not at its next start."""
        if plan.kind is None:
            return await self.forget(revision.manifest.name)
        if not plan.record or (imported := worker.control.imported) is None:
            return None
        worker.control.imported = None
        name, preloaded = revision.manifest.name, plan.template.modules if plan.template else ()
        modules = tuple(dict.fromkeys([*preloaded, *imported.modules]))
        found = ImportList(
            *(plan.kind.key, plan.kind.private, revision.package.digest, modules),
            *(imported.statements, imported.steady, imported.cut_because[:300], plan.layer),
        )
        self._refused.pop(name, None)
        if plan.refusal:
            self._refused[name] = plan.refusal
        await self._lists.put(name, found)
        loaded = set(modules)
        for template in list(self._templates):
            fits = template.kind.key == found.kind and loaded.issuperset(template.modules)
            if name in template.members and (plan.refusal or not fits):
                await self.drop(template)
        self._wanted.pop(name, None)
        if ahead and len(modules) >= _FEWEST_MODULES:
            self._wanted[name] = plan.kind, revision.manifest
            if self._preparing:
                self._preparing.cancel()
            self._preparing = self._tasks.start(self._prepare())
        return None

    async def forget(self, agent: str) -> None:
        """It has left its templates. They end, since they hold rights to its workspace."""
        self._wanted.pop(agent, None)
        self._refused.pop(agent, None)
        await self._lists.put(agent, None)
        for template in [each for each in self._templates if agent in each.members]:
            await self.drop(template)

    async def drop(self, template: Template) -> None:
        if template in self._templates:
            self._templates.remove(template)
            await asyncio.shield(self._tasks.start(template.close()))

    async def close(self) -> None:
        await self._tasks.close()
        while self._templates:
            await self._templates.pop().close()

    def part(self) -> Part:
        """A successor makes its own templates, from the stored lists."""

        def release() -> None:
            self._closing = asyncio.gather(*(template.close() for template in self._templates))

        return Part(busy=lambda: "a template" if self._turn.locked() else None, release=release)

    def _obstacle(self, manifest: Manifest) -> str | None:
        if sys.platform != "linux" or not self._settings.template_memory:
            return "templates are off"
        if manifest.serves_itself or manifest.runs_program:
            return "its code runs in a process beside the worker"
        return "it has `installs`" if manifest.installs else None

    def _code(self, digest: str, layer: str) -> list[Path]:
        return [self._packages.served(digest), *([Path(layer)] if layer else [])]

    def _find(self, agent: str, kind: str) -> Template | None:
        if agent in self._refused:
            return None
        newest_first = reversed(self._templates)
        return next((it for it in newest_first if it.kind.key == kind and it.serves(agent)), None)

    async def _prepare(self) -> None:
        await asyncio.sleep(_QUIET_SECONDS)
        while self._wanted:
            await asyncio.shield(self._tasks.start(self._make(*self._wanted.popitem()[1])))

    async def _make(self, kind: Kind, manifest: Manifest) -> Template | None:
        name = manifest.name
        async with self._turn:  # One at a time, as the next may be for an agent that this serves.
            known = (await self._lists.load()).get(name)
            if known is None or known.kind != kind.key or name in self._refused:
                return None
            if found := self._find(name, kind.key):
                return found
            members, modules = await self._lists.group(name)
            code = [path for it in members.values() for path in self._code(it.digest, it.layer)]
            async with contextlib.AsyncExitStack() as unless_kept:
                template = Template(self._means, kind, modules, members, code)
                unless_kept.push_async_callback(template.close)
                try:
                    await template.start(manifest.resources, self._settings.start_timeout)
                    self._check_size(template)
                except Unusable as error:
                    self._refused[name] = str(error)
                    return None
                except OSError:  # The machine is short of something, which a start will report.
                    return None
                lists = await self._lists.load()
                if any(lists.get(each) != known for each, known in members.items()):
                    return None  # A member left or changed meanwhile.
                unless_kept.pop_all()
            self._templates.append(template)
            await self._make_room(template)
            return template

    def _check_size(self, template: Template) -> None:
        if template.memory_bytes() > (bound := self._settings.template_memory):
            raise Unusable(f"its libraries take more than --template-memory, {format_size(bound)}")

    async def _make_room(self, new: Template) -> None:
        """Drop those that it replaces, and then the longest unused until the rest fit."""
        for old in [each for each in self._templates if each is not new]:
            if not any(old.serves(name) and not new.serves(name) for name in old.members):
                await self.drop(old)
        while sum(each.memory_bytes() for each in self._templates) > self._settings.template_memory:
            await self.drop(min(self._templates, key=lambda each: each.used))


def _has_libraries(manifest: Manifest) -> bool:
    return bool(manifest.dependencies or manifest.project)
