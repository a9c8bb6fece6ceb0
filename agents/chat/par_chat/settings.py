"""Chat's options. Their defaults are in agent.yaml."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from par_worker import AgentError


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    persona: str
    temperature: float = Field(ge=0, le=2)
    max_tokens: int = Field(ge=1)
    recent_exchanges: int = Field(ge=0, le=10_000)
    history_characters: int = Field(ge=0)
    kept_exchanges: int = Field(ge=0, le=10**9)


def read_settings(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise AgentError(
            "invalid_settings",
            f"Chat's settings.{first['loc'][0]}: {first['msg']}. Change it with "
            f"`par-supervisor config`. Its settings are {', '.join(Settings.model_fields)}.",
            status=500,
        ) from None
