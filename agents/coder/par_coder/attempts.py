"""Asks the model, checks its answer, and sends the findings back, a bounded number of times."""

from dataclasses import replace

from par_coder import prompt
from par_coder.answer import SCHEMA, Answer, MalformedReply, read_answer
from par_coder.checks.testing import TESTS_UNAVAILABLE
from par_coder.findings import Finding
from par_coder.request import Task
from par_coder.result import Checks, Result, StopReason, forbidden_apis
from par_coder.review import Review, Reviewer
from par_coder.settings import Settings
from par_worker import AgentError, Context
from par_worker.files import as_artifacts
from par_worker.model import Message, Reply
from par_worker.model.parsing import strip_thinking

_CUT_OFF_ECHO = 1000  # Characters of a cut-off reply to send back; the rest would crowd the next.
_REFUSALS = {"forbidden": "forbidden_api", "size": "output_too_large", "format": "malformed_output"}


class Attempts:
    """The repair loop. It keeps the best answer, to return after a timeout or a model error."""

    def __init__(
        self, ctx: Context, task: Task, settings: Settings, key: str, deadline: float
    ) -> None:
        self._ctx = ctx
        self._task = task
        self._settings = settings
        self._key = key
        self._reviewer = Reviewer(ctx, task, settings, deadline)
        self._count = 0
        self._best: tuple[Answer, list[Finding]] | None = None
        self._last_findings: list[Finding] = []

    async def run(self) -> Result:
        opening = prompt.opening(self._task, self._settings)
        repair: list[Message] = []
        while self._count <= self._settings.max_repairs:
            try:
                reply = await self._ctx.model.complete(
                    opening + repair,
                    schema=SCHEMA,
                    temperature=self._settings.temperature,
                    max_tokens=self._settings.max_tokens,
                )
            except AgentError as error:
                if result := self._result("model_error", error.message):
                    return result
                error.details = (error.details or {}) | self._details()
                raise
            self._count += 1
            review = await self._review(reply)
            self._last_findings = review.findings
            fixable = [each for each in review.findings if each.code != TESTS_UNAVAILABLE]
            if not fixable:
                return self._finish("tests_unavailable" if review.findings else "passed")
            echo = strip_thinking(reply.text).encode(errors="replace").decode()
            if reply.finish_reason == "length":
                echo = echo[:_CUT_OFF_ECHO]
            repair = prompt.repair(echo, fixable, {**self._task.texts, **review.files})
        return self._finish("repairs_exhausted")

    def out_of_time(self, seconds: float) -> Result:
        if result := self._result("timeout"):
            return result
        message = f"No usable answer within {seconds:.3g} s. Raise timeout_ms, or ask for less."
        raise AgentError("timeout", message, status=504, details=self._details())

    async def _review(self, reply: Reply) -> Review:
        try:
            answer = read_answer(reply, [*self._task.texts, *self._task.binaries])
        except MalformedReply as malformed:
            return Review({}, [Finding(check="format", message=str(malformed))])
        review = await self._reviewer.review(answer.files)
        is_best = self._best is None or _rank(review.findings) <= _rank(self._best[1])
        if review.is_returnable and is_best:
            self._best = replace(answer, files=dict(review.files)), review.findings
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
