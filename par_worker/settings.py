"""Reads `ctx.settings` into an agent's own pydantic model, and words pydantic's errors."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from par_wire.errors import AgentError
from par_wire.validation import describe_problems

Settings = TypeVar("Settings", bound=BaseModel)


def parse_settings(model: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Validates the settings. A wrong one raises a 500, since the operator must fix it."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = "; ".join(list_problems(error, within="settings")[:5])
        message = (
            f"{problems}. Change it with `par-supervisor config`. "
            f"The settings are {', '.join(model.model_fields)}."
        )
        raise AgentError("invalid_settings", message, status=500) from None


def list_problems(error: ValidationError, *, within: str = "") -> list[str]:
    """Each problem as `path.to.field: message`. `within` is put in front of each path."""
    problems = error.errors()
    for problem in problems:
        if within:
            problem["loc"] = (within, *problem["loc"])
        if problem["type"] == "value_error":  # A validator's own words, without "Value error, ".
            problem["msg"] = str(problem.get("ctx", {}).get("error", problem["msg"]))
    return describe_problems(problems)


def split_commas(value: object) -> object:
    """A pydantic "before" validator for a list, so that `config set` takes `a,b` for it."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value
