"""An agent's result as text for a person."""

import json
from typing import Any

from pydantic import BaseModel, ValidationError

from par_worker.files import fenced

_CHECKS = {
    "ruff_black_clean": "ruff and black",
    "mypy_clean": "mypy",
    "tests_passed": "tests",
    "size_ok": "size",
}


class _Artifact(BaseModel):
    filename: str
    language: str = ""
    code: str


class _CoderResult(BaseModel):
    plan: str | list[str]
    artifacts: list[_Artifact]
    checks: dict[str, Any]
    assumptions: list[str] = []


def question_in(result: Any) -> str | None:
    """The question that the agent asked back, if it stopped to ask one."""
    if isinstance(result, dict) and result.get("stop_reason") == "question":
        return question if isinstance(question := result.get("question"), str) else None
    return None


def render(result: Any, *, with_code: bool = True) -> str:
    if isinstance(result, str):
        return result
    if question := question_in(result):
        return question
    for field in ("text", "answer"):
        if isinstance(result, dict) and isinstance(text := result.get(field), str):
            return text
    try:
        return _render_code(_CoderResult.model_validate(result), with_code)
    except ValidationError:
        return fenced(json.dumps(result, indent=2, ensure_ascii=False), "json")


def _render_code(result: _CoderResult, with_code: bool) -> str:
    parts = [result.plan if isinstance(result.plan, str) else _bullets(result.plan)]
    for artifact in result.artifacts:
        parts.append(f"`{artifact.filename}`")
        if with_code:
            parts.append(fenced(artifact.code, artifact.language))
    verdicts = [
        f"{label}: {'passed' if result.checks[name] else 'NOT PASSED'}"
        for name, label in _CHECKS.items()
        if name in result.checks
    ]
    parts.append(f"Checks:\n{_bullets(verdicts)}")
    if result.assumptions:
        parts.append(f"Assumptions:\n{_bullets(result.assumptions)}")
    return "\n\n".join(filter(None, parts))


def _bullets(items: list[str]) -> str:
    return "\n".join(f"- {item}" for item in items)
