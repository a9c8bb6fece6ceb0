"""Puts the files of one answer through every check."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from par_coder.checks.black import format_files
from par_coder.checks.forbidden import check_forbidden
from par_coder.checks.mypy import check_types
from par_coder.checks.placeholders import find_placeholders
from par_coder.checks.ruff import check_lint, fix_lint
from par_coder.checks.size import check_size
from par_coder.checks.suppressions import check_suppressions
from par_coder.checks.syntax import syntax_error
from par_coder.checks.testing import TESTS_UNAVAILABLE, SuiteCheck
from par_coder.findings import Finding, only_new
from par_coder.paths import is_python
from par_coder.request import Task
from par_coder.settings import Settings
from par_worker import AgentError, Context

_FATAL = ("format", "size", "forbidden")
_MAX_OVERSIZE_FACTOR = 3  # A file more than this many times too large is not worth formatting.


@dataclass(frozen=True)
class Review:
    files: Mapping[str, str]
    findings: list[Finding]

    @property
    def is_returnable(self) -> bool:
        return not any(finding.check in _FATAL for finding in self.findings)


class Reviewer:
    """Reviews one request's answers, and caches the supplied files' findings between attempts."""

    def __init__(self, ctx: Context, task: Task, settings: Settings, suite: SuiteCheck) -> None:
        self._ctx = ctx
        self._task = task
        self._settings = settings
        self._suite = suite
        self._forbidden = partial(check_forbidden, apis=settings.forbidden_apis)
        self._known_lint: dict[str, list[Finding]] = {}
        self._known_types: list[Finding] | None = None

    async def review(self, files: Mapping[str, str]) -> Review:
        python = [name for name in files if is_python(name)]
        unusable = check_size(files, self._settings, _MAX_OVERSIZE_FACTOR, self._task.texts) or [
            error for name in python if (error := syntax_error(name, files[name]))
        ]
        # Check for forbidden APIs before ruff's fixes too, as those would drop an unused import.
        unusable = unusable or await asyncio.to_thread(self._new_findings, self._forbidden, files)
        if unusable:
            return Review(files, unusable)
        files, findings = await self._fix_and_format(files, python)
        findings += check_size(files, self._settings, originals=self._task.texts)
        for check in (self._forbidden, check_suppressions):
            findings += await asyncio.to_thread(self._new_findings, check, files)
        if not Review(files, findings).is_returnable:
            return Review(files, findings)  # Such code is never run.
        checks = self._lint(files, python), self._types(files), self._tests(files)
        return Review(files, findings + await _run_concurrently(*checks))

    async def _fix_and_format(
        self, files: Mapping[str, str], python: list[str]
    ) -> tuple[dict[str, str], list[Finding]]:
        project, rules = {**self._task.texts, **files}, self._settings.lint_rules
        fixed = await fix_lint(project, [n for n in python if n not in self._task.texts], rules)
        for name in python:
            if name in self._task.texts:
                # Don't fix rules that the file already broke: that code is the caller's.
                old_rules = {finding.code or "" for finding in await self._old_lint(name)}
                fixed |= await fix_lint(project, [name], rules, sorted(old_rules))
        formatted, findings = await format_files(fixed, self._task.texts)
        return {**files, **formatted}, findings

    def _new_findings(
        self, check: Callable[[Mapping[str, str]], list[Finding]], files: Mapping[str, str]
    ) -> list[Finding]:
        originals = {name: self._task.texts[name] for name in files if self._was_valid(name)}
        return only_new(check(files), files, check(originals), originals)

    def _was_valid(self, name: str) -> bool:
        texts = self._task.texts
        return is_python(name) and name in texts and not syntax_error(name, texts[name])

    async def _tests(self, files: Mapping[str, str]) -> list[Finding]:
        """An empty function may be meant, so it is named only as the likely cause of a failure."""
        found = await self._suite.check(files)
        if all(finding.code == TESTS_UNAVAILABLE for finding in found):
            return found
        return await asyncio.to_thread(self._new_findings, find_placeholders, files) + found

    async def _lint(self, files: Mapping[str, str], python: list[str]) -> list[Finding]:
        found = await check_lint({**self._task.texts, **files}, python, self._settings.lint_rules)
        known = [finding for name in python for finding in await self._old_lint(name)]
        return only_new(found, files, known, self._task.texts)

    async def _old_lint(self, name: str) -> list[Finding]:
        if name not in self._known_lint and self._was_valid(name):
            texts, rules = self._task.texts, self._settings.lint_rules
            self._known_lint[name] = await check_lint(texts, [name], rules)
        return self._known_lint.get(name, [])

    async def _types(self, files: Mapping[str, str]) -> list[Finding]:
        texts, workspace = self._task.texts, self._ctx.workspace
        project = {**texts, **files}
        found = await check_types(project, list(files), workspace)
        if not any(finding.filename in texts for finding in found):
            return found
        if self._known_types is None:
            self._known_types = await check_types(texts, list(files), workspace)
        return only_new(found, project, self._known_types, texts)


async def _run_concurrently(*checks: Coroutine[Any, Any, list[Finding]]) -> list[Finding]:
    """Runs checks concurrently. If one raises, the others stop and its error is re-raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(check) for check in checks]
    except* AgentError as errors:
        raise errors.exceptions[0] from None
    return [finding for task in tasks for finding in task.result()]
