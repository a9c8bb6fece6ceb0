"""Asks the model, checks its answer, and sends the findings back, a bounded number of times."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from par_coder import prompt
from par_coder.answer import NO_CHANGES, Answer, MalformedReply, read_answer, reply_schema
from par_coder.checks.testing import KEEPS_BEHAVIOUR, TESTS_UNAVAILABLE, SuiteCheck, failed_tests
from par_coder.excerpts import Excerpts, fits
from par_coder.findings import Finding, identity
from par_coder.paths import is_test
from par_coder.request import Task
from par_coder.result import Checks, Result, StopReason, forbidden_apis
from par_coder.review import Review, Reviewer
from par_coder.settings import Settings
from par_worker import AgentError, CallError, Context
from par_worker.files import as_artifacts
from par_worker.model import Message, Reply
from par_worker.model.parsing import strip_thinking

_CUT_OFF_ECHO = 1000  # Characters of a cut-off reply to send back; the rest would crowd the next.
_REFUSALS = {"forbidden": "forbidden_api", "size": "output_too_large", "format": "malformed_output"}
_MAX_NAMES_TO_READ = 10

Progress = Callable[[str, str], None]
"""Is told the name of each stage as it begins, and a sentence about it."""


class _ModelFailed(Exception):
    """Tells the model's error from a checker's, which is an AgentError too."""

    def __init__(self, error: AgentError) -> None:
        self.error = error


class Attempts:
    """The repair loop. It keeps the best answer, to return after a timeout or a model error."""

    def __init__(
        self,
        ctx: Context,
        task: Task,
        settings: Settings,
        key: str,
        deadline: float,
        report: Progress,
    ) -> None:
        self._ctx = ctx
        self._task = task
        self._settings = settings
        self._key = key
        self._report = report
        self._suite = SuiteCheck(ctx, task, settings.test_timeout, deadline)
        self._reviewer = Reviewer(ctx, task, settings, self._suite)
        self._excerpts = Excerpts(task.texts, settings.context_tokens)
        self._count = 0
        self._reads = 0
        self._best: tuple[Answer, list[Finding]] | None = None
        self._last_findings: list[Finding] = []

    async def run(self) -> Result:
        messages = await self._opening()
        try:
            return await self._attempt(messages)
        except _ModelFailed as failed:
            if result := self._result("model_error", failed.error.message):
                return result
            failed.error.details = (failed.error.details or {}) | self._details()
            raise failed.error from None

    async def _opening(self) -> list[Message]:
        task, run = self._task, None
        # A project that must be cut down is tested first, as the failures point to what matters.
        is_large = not fits(task.texts, self._settings.context_tokens)
        if is_large and task.goal not in KEEPS_BEHAVIOUR and any(map(is_test, task.texts)):
            self._report("test", "Running the project's tests")
            with suppress(CallError):  # The check of the answer reports this.
                run = await self._suite.before()
        failures = (
            [it for it in failed_tests(run) if (it.code or "").startswith("failed")] if run else []
        )
        failing, executed = (list(run.details), run.executed) if run else ([], [])
        request = "\n".join([task.requirements, *reversed(task.history[-2:])])
        shown = await asyncio.to_thread(self._excerpts.for_request, request, failing, executed)
        return prompt.opening(task, self._settings, shown, self._excerpts.hidden, failures)

    async def _attempt(self, messages: list[Message]) -> Result:
        repair: list[Message] = []
        failures: list[set[tuple[object, ...]]] = []
        while True:
            self._report("write", "The model is writing")
            reply = await self._complete(messages + repair)
            try:
                answer = await asyncio.to_thread(
                    read_answer, reply, self._task, self._excerpts.hidden
                )
                if answer.read and self._may_read:
                    messages += await self._read(answer.read)
                    continue
                if answer.question and self._task.allow_question:
                    return self._question(answer)
                review = await self._review(answer)
            except MalformedReply as malformed:
                review = Review({}, [Finding(check="format", message=str(malformed))])
            self._last_findings = review.findings
            fixable = [each for each in review.findings if each.code != TESTS_UNAVAILABLE]
            if not fixable:
                return self._finish("tests_unavailable" if review.findings else "passed")
            if len(failures) == self._settings.max_repairs:
                return self._finish("repairs_exhausted")
            if (failure := set(map(identity, fixable))) in failures:
                return self._finish("repeated_failure")
            failures.append(failure)
            checks = ", ".join(dict.fromkeys(each.check for each in fixable))
            self._report("repair", f"Sending the failed checks back to the model: {checks}")
            echo = strip_thinking(reply.text).encode(errors="replace").decode()
            if reply.finish_reason == "length":
                echo = echo[:_CUT_OFF_ECHO]
            repair = prompt.repair(echo, fixable, {**self._task.texts, **review.files})

    @property
    def _may_read(self) -> bool:
        return self._reads < self._settings.max_reads and bool(self._excerpts.hidden)

    async def _complete(self, messages: list[Message]) -> Reply:
        schema = reply_schema(bool(self._task.texts), self._may_read, self._task.allow_question)
        try:
            reply = await self._ctx.model.complete(
                messages,
                schema=schema,
                temperature=self._settings.temperature,
                max_tokens=self._settings.max_tokens,
            )
        except AgentError as error:
            raise _ModelFailed(error) from None
        self._count += 1
        return reply

    async def _read(self, names: Sequence[str]) -> list[Message]:
        names = names[:_MAX_NAMES_TO_READ]
        self._report("read", f"Showing the model {', '.join(names)[:200]}")
        self._reads += 1
        shown = await asyncio.to_thread(self._excerpts.read, names)
        return prompt.more_files(names, shown, is_last=not self._may_read)

    def _question(self, answer: Answer) -> Result:
        return Result(
            plan=answer.plan,
            artifacts=[],
            checks=Checks.not_run(self._key),
            assumptions=answer.assumptions,
            findings=[],
            stop_reason="question",
            model_error=None,
            question=answer.question,
            attempts=self._count,
            usage=self._ctx.model.usage,
        )

    def out_of_time(self, seconds: float) -> Result:
        if result := self._result("timeout"):
            return result
        message = f"No usable answer within {seconds:.3g} s. Raise timeout_ms, or ask for less."
        raise AgentError("timeout", message, status=504, details=self._details())

    async def _review(self, answer: Answer) -> Review:
        if not answer.files:
            raise MalformedReply(NO_CHANGES)
        self._report("check", f"Checking {', '.join(answer.files)}")
        review = await self._reviewer.review(answer.files)
        is_best = self._best is None or _rank(review.findings) <= _rank(self._best[1])
        if review.is_returnable and is_best:
            assumptions = [*answer.assumptions, *self._suite.caveats]
            checked = replace(answer, files=dict(review.files), assumptions=assumptions)
            self._best = checked, review.findings
        return review

    def _finish(self, reason: StopReason) -> Result:
        if result := self._result(reason):
            return result
        failed = {finding.check for finding in self._last_findings}
        code = next(code for check, code in _REFUSALS.items() if check in failed)
        problems = "; ".join(map(str, self._last_findings[:5]))
        message = (
            f"The model gave no usable answer in {self._count} attempts: {problems}. "
            "Change the request or the coder's settings, or use a stronger model."
        )
        raise AgentError(code, message, status=422, details=self._details())

    def _result(self, reason: StopReason, model_error: str | None = None) -> Result | None:
        if self._best is None:
            return None
        answer, findings = self._best
        return Result(
            plan=answer.plan,
            artifacts=as_artifacts(answer.files),
            checks=Checks.of(findings, self._key),
            assumptions=answer.assumptions,
            findings=findings,
            stop_reason=reason,
            model_error=model_error,
            attempts=self._count,
            usage=self._ctx.model.usage,
        )

    def _details(self) -> dict[str, object]:
        return {
            "findings": [finding.model_dump() for finding in self._last_findings],
            "forbidden_apis_used": forbidden_apis(self._last_findings),
            "attempts": self._count,
            "usage": vars(self._ctx.model.usage),
        }


def _rank(findings: list[Finding]) -> tuple[bool, int]:
    """A sort key for answers, lowest best. Passing the tests outranks every other check."""
    failed = {finding.check for finding in findings if finding.code != TESTS_UNAVAILABLE}
    return "tests" in failed, len(failed) + bool(findings)
