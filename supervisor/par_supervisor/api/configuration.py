"""An agent's overrides and secrets. A change to either rolls its workers."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Path
from pydantic import BaseModel, Field

from apkg_tools.manifest import NAME_PATTERN
from apkg_tools.manifest.overrides import OVERRIDABLE
from par_supervisor.agents.status import AgentStatus
from par_supervisor.api.dependencies import Par, Services, TokenHolder
from par_supervisor.workers.model_access import as_worker_sees_it
from par_wire.errors import AgentError

router = APIRouter(prefix="/agents/{name}", tags=["configuration"])

AgentName = Annotated[str, Path(pattern=NAME_PATTERN)]
SecretKey = Annotated[str, Path(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=200)]
# An environment variable can hold neither a NUL nor much more than this.
Text = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=100_000)]


class Configuration(BaseModel):
    overrides: dict[str, str]
    effective: dict[str, Any] = Field(description="Sizes are in bytes, and times in seconds.")


class Secret(BaseModel):
    value: Text


class SecretKeys(BaseModel):
    secrets: list[str]
    missing: list[str] = Field(description="Asked for by the agent, and not yet set.")
    last_error: str | None = None


@router.get("/config")
async def show_config(name: str, par: Par) -> Configuration:
    agent = par.fleet.get(name)
    effective = agent.revision.manifest.model_dump(mode="json", include=set(OVERRIDABLE))
    effective |= agent.revision.grants.model_dump(mode="json")
    return Configuration(overrides=dict(agent.record.overrides), effective=effective)


@router.patch("/config")
async def change_config(
    name: str, changes: Annotated[dict[Text, Text | None], Body()], holder: TokenHolder, par: Par
) -> AgentStatus:
    """Set dotted keys to text, such as `{"resources.memory": "1GB"}`, or to null to unset them."""
    return par.status.of(await par.fleet.configure(name, changes, by=holder))


@router.get("/secrets")
async def list_secrets(name: AgentName, par: Par) -> SecretKeys:
    """Only the keys. No route gives a value back."""
    return _keys(name, par)


@router.put("/secrets/{key}")
async def set_secret(
    name: AgentName, key: SecretKey, secret: Secret, holder: TokenHolder, par: Par
) -> SecretKeys:
    """The agent need not be deployed yet. If it can't start with the value, the old one stays."""
    await par.fleet.change_secret(name, key, secret.value, by=holder)
    return _keys(name, par)


@router.delete("/secrets/{key}")
async def remove_secret(
    name: AgentName, key: SecretKey, holder: TokenHolder, par: Par
) -> SecretKeys:
    if key not in par.fleet.store.secrets(name):
        message = f"{name} has no secret {key}. See: par-supervisor secret list {name}"
        raise AgentError("unknown_secret", message, 404)
    await par.fleet.change_secret(name, key, None, by=holder)
    return _keys(name, par)


def _keys(name: str, par: Services) -> SecretKeys:
    stored = list(par.fleet.store.secrets(name))
    agent = par.fleet.agents.get(name)
    wanted = as_worker_sees_it(agent.revision).manifest.secrets if agent else []
    missing = [key for key in wanted if key not in (*stored, *par.settings.pass_env)]
    last_error = agent.last_error if agent else None
    return SecretKeys(secrets=stored, missing=missing, last_error=last_error)
