"""Reads `ctx.settings` into an agent's own pydantic model."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from par_worker.errors import AgentError

Settings = TypeVar("Settings", bound=BaseModel)


def parse_settings(model: type[Settings], values: Mapping[str, Any]) -> Settings:
    """A wrong setting is the operator's to fix, so the caller gets a 500 that names it."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = "; ".join(
            ".".join(map(str, ("settings", *each["loc"])))
            + f": {each['msg'].removeprefix('Value error, ')}"
            for each in error.errors()[:5]
        )
        message = (
            f"{problems}. Change it with `par-supervisor config`. "
            f"The settings are {', '.join(model.model_fields)}."
        )
        raise AgentError("invalid_settings", message, status=500) from None


def split_commas(value: object) -> object:
    """A pydantic "before" validator for a list, so that `config set` takes `a,b` for it."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value
