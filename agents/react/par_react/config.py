"""The agent's settings, checked when it starts."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from par_worker.search import DEFAULT_MODEL, NameOrOff
from par_worker.settings import split_commas

BYTES_PER_TOKEN = 3.5  # For sizing prompts. A budget counts 3, to err on the high side.


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Settings(Strict):
    embedding_model: NameOrOff = DEFAULT_MODEL
    embedding_wait: float = Field(default=10, ge=0)
    map_tokens: int = Field(default=300, ge=100)
    python_timeout: float = Field(default=120, gt=0)
    tools: Annotated[list[str] | None, BeforeValidator(split_commas)] = None
    worker_turns: int = Field(default=15, ge=1)
    keep_trajectories: int = Field(default=1000, ge=1)
    personas: dict[str, dict[str, Any]] = Field(default_factory=dict)
