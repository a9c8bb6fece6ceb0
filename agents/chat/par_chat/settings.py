"""Chat's options. Their defaults are in agent.yaml."""

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    persona: str
    temperature: float = Field(ge=0, le=2)
    max_tokens: int = Field(ge=1)
    recent_exchanges: int = Field(ge=0, le=10_000)
    history_characters: int = Field(ge=0)
    kept_exchanges: int = Field(ge=0, le=10**9)
