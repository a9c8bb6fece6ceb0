"""What `generate` returns."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import BaseModel

from par_coder.findings import Finding
from par_worker.files import Artifact
from par_worker.model import Usage

StopReason = Literal[
    "passed",
    "question",
    "repeated_failure",
    "repairs_exhausted",
    "timeout",
    "model_error",
    "tests_unavailable",
]


class Checks(BaseModel):
    ruff_black_clean: bool
    mypy_clean: bool
    tests_passed: bool
    forbidden_apis_used: list[str]
    size_ok: bool
    idempotent_key: str

    @classmethod
    def of(cls, findings: Sequence[Finding], key: str) -> Self:
        """The verdicts on an answer that went through every check."""
        failed = {finding.check for finding in findings}
        return cls(
            ruff_black_clean=failed.isdisjoint({"ruff", "black"}),
            mypy_clean="mypy" not in failed,
            tests_passed="tests" not in failed,
            forbidden_apis_used=forbidden_apis(findings),
            size_ok="size" not in failed,
            idempotent_key=key,
        )

    @classmethod
    def not_run(cls, key: str) -> Self:
        return cls(
            ruff_black_clean=False,
            mypy_clean=False,
            tests_passed=False,
            forbidden_apis_used=[],
            size_ok=False,
            idempotent_key=key,
        )


class Result(BaseModel):
    plan: str | list[str]
    artifacts: list[Artifact]
    checks: Checks
    assumptions: list[str]
    findings: list[Finding]
    stop_reason: StopReason
    model_error: str | None
    question: str | None = None
    attempts: int
    cached: bool = False
    usage: Usage


def forbidden_apis(findings: Sequence[Finding]) -> list[str]:
    return sorted({each.code for each in findings if each.check == "forbidden" and each.code})
