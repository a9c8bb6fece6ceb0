"""The research agent's options, with their defaults."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, HttpUrl, PositiveInt

from par_research.addresses import Allowance
from par_worker.settings import split_commas


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    search_url: HttpUrl | None = None
    search_tool: str | None = None
    search_argument: str = "query"
    allow_private: Annotated[tuple[Allowance, ...], BeforeValidator(split_commas)] = ()
    max_searches: PositiveInt = 3
    fetch_timeout: float = Field(20, gt=0)
    page_bytes: PositiveInt = 10_000_000
    page_characters: int = Field(6000, ge=1000, le=500_000)
    temperature: float = Field(0.2, ge=0, le=2)
    max_tokens: PositiveInt = 4000
