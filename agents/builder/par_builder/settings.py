"""The builder's own options."""

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from par_worker import AgentError, Context

_FORBIDDEN = (
    "eval exec compile __import__ subprocess os.system os.popen socket requests httpx urllib"
)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    temperature: float = Field(0.2, ge=0)
    max_tokens: int = Field(8000, ge=1)
    run_timeout: float = Field(30, gt=0)
    coder_timeout: float = Field(600, gt=0, le=86_400)
    history_entries: int = Field(200, ge=0)
    forbidden_apis: list[str] = _FORBIDDEN.split()


def settings_of(ctx: Context) -> Settings:
    given = dict(ctx.settings)
    if isinstance(apis := given.get("forbidden_apis"), str):
        given["forbidden_apis"] = apis.replace(",", " ").split()
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        message = (
            f"settings.{problem['loc'][0]}: {problem['msg']}. "
            "Change it with: par-supervisor config set builder"
        )
        raise AgentError("invalid_settings", message, 503) from None
