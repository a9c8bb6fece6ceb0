"""The builder's own options."""

from weakref import WeakKeyDictionary

from pydantic import BaseModel, ConfigDict, Field, field_validator

from par_worker import Context
from par_worker.settings import parse_settings
from par_worker.steps import in_step

_FORBIDDEN = (
    "eval exec compile __import__ subprocess os.system os.popen socket "
    "requests httpx urllib.request urllib.robotparser"
)
_HTTP_CLIENTS = ("requests", "httpx", "urllib")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    temperature: float = Field(0.2, ge=0)
    max_tokens: int = Field(8000, ge=1)
    run_timeout: float = Field(30, gt=0)
    coder_timeout: float = Field(600, gt=0, le=86_400)
    history_entries: int = Field(200, ge=0)
    forbidden_apis: list[str] = _FORBIDDEN.split()

    @field_validator("forbidden_apis", mode="before")
    @classmethod
    def _split_at_commas_and_spaces(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value


_pinned: WeakKeyDictionary[Context, Settings] = WeakKeyDictionary()


def settings_of(ctx: Context) -> Settings:
    return _pinned.get(ctx) or parse_settings(Settings, ctx.settings)


def forbidden_apis(ctx: Context, has_hosts: bool) -> list[str]:
    """An agent with a list of hosts needs an HTTP client to reach them."""
    allowed = _HTTP_CLIENTS if has_hosts else ()
    return [api for api in settings_of(ctx).forbidden_apis if api.partition(".")[0] not in allowed]


async def pin_settings(ctx: Context) -> None:
    """Keeps a run on the settings that it began with, so that a replay sends the same prompts."""
    _pinned[ctx] = Settings(**await in_step(ctx, "settings", settings_of(ctx).model_dump))
