"""Reads the outputs of tasks, and puts them in the inputs of later ones."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from par_orchestrator.schema import Task
from par_worker.files import from_artifacts
from par_worker.model import Usage

_REFERENCE = re.compile(r"\{\{([\w-]+)((?:\.[\w-]+)*)\}\}")
_USAGE = TypeAdapter(Usage)


def fill(value: Any, results: Mapping[str, Any]) -> Any:
    """Replaces each `{{id.field}}`, or raises LookupError. What it puts in is not read again."""
    if isinstance(value, dict):
        return {key: fill(item, results) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, results) for item in value]
    if not isinstance(value, str):
        return value
    if whole := _REFERENCE.fullmatch(value):
        return _look_up(whole, results)
    return _REFERENCE.sub(lambda found: as_text(_look_up(found, results)), value)


def _look_up(reference: re.Match[str], results: Mapping[str, Any]) -> Any:
    value: Any = results
    try:
        for part in (reference[1] + reference[2]).split("."):
            value = value[int(part) if isinstance(value, list) else part]
    except (LookupError, TypeError, ValueError):
        raise LookupError(f"{reference[0]} is not in the earlier results.") from None
    return value


def as_text(value: Any, most: int | None = None) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if most is None or len(text) <= most else f"{text[:most]}…"


def field_of(output: Any, name: str) -> Any:
    return output.get(name) if isinstance(output, dict) else None


def files_of(tasks: Iterable[Task]) -> dict[str, str]:
    """The `artifacts` of those that are done. A later file replaces one of the same name."""
    files: dict[str, str] = {}
    for task in tasks:
        if task.state == "done":
            files |= from_artifacts(field_of(task.output, "artifacts"))
    return files


def usage_of(output: Any) -> Usage:
    try:
        return _USAGE.validate_python(field_of(output, "usage"))
    except ValidationError:
        return Usage()
