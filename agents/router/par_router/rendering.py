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


def render(result: Any) -> str:
    if isinstance(result, str):
        return result
    for field in ("text", "answer"):
        if isinstance(result, dict) and isinstance(text := result.get(field), str):
            return text
    try:
        return _render_code(_CoderResult.model_validate(result))
    except ValidationError:
        return fenced(json.dumps(result, indent=2, ensure_ascii=False), "json")


def _render_code(result: _CoderResult) -> str:
    parts = [result.plan if isinstance(result.plan, str) else _bullets(result.plan)]
    parts += [f"`{a.filename}`\n\n{fenced(a.code, a.language)}" for a in result.artifacts]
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
