"""The coder's options, with their defaults."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator

from par_worker import AgentError

FORBIDDEN_APIS = (
    "eval",
    "exec",
    "compile",
    "__import__",
    "subprocess",
    "os.system",
    "os.popen",
    "socket",
    "requests",
    "httpx",
    "urllib",
)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    temperature: float = Field(0.2, ge=0, le=2)
    max_tokens: PositiveInt = 8000
    max_repairs: int = Field(3, ge=0)
    forbidden_apis: tuple[str, ...] = FORBIDDEN_APIS
    lint_rules: tuple[str, ...] = ()
    implementation_lines: PositiveInt = 400
    implementation_bytes: PositiveInt = 40 * 1024
    test_lines: PositiveInt = 250
    test_bytes: PositiveInt = 24 * 1024
    test_timeout: float = Field(30, gt=0)
    request_text_bytes: PositiveInt = 400 * 1024
    request_binary_bytes: PositiveInt = 10 * 1024 * 1024
    cache_entries: PositiveInt = 1000

    @field_validator("forbidden_apis", "lint_rules", mode="before")
    @classmethod
    def _split_commas(cls, value: object) -> object:
        if isinstance(value, str):
            return [name.strip() for name in value.split(",") if name.strip()]
        return value


def read_settings(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise AgentError(
            "invalid_settings",
            f"The coder's settings.{first['loc'][0]} is wrong: {first['msg']}. Change it with "
            f"`par-supervisor config`. Its settings are {', '.join(Settings.model_fields)}.",
            status=500,
        ) from None
