"""Making, listing and revoking tokens."""

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, Field, model_validator

from apkg_tools.manifest import NAME_PATTERN
from apkg_tools.parsing.findings import nearest
from par_supervisor.api.dependencies import Par, TokenHolder
from par_supervisor.store.audit import Action
from par_wire.errors import AgentError

router = APIRouter(prefix="/tokens", tags=["tokens"])


class TokenRequest(BaseModel):
    label: str = Field(pattern=r"^\w[\w .@:-]*$", max_length=100)
    agents: list[Annotated[str, Field(pattern=NAME_PATTERN)]] | None = Field(
        default=None, description="The agents that it may call; null for all."
    )
    admin: bool = False
    approve: list[Annotated[str, Field(pattern=NAME_PATTERN)]] = Field(
        default=[],
        description="The agents whose questions for an approver it may answer. "
        "Without `agents`, it may call only these.",
    )

    @model_validator(mode="before")
    @classmethod
    def _spelt_right(cls, given: Any) -> Any:
        """A misspelt `agents` that was ignored would give a token for every agent."""
        for key in given if isinstance(given, dict) and "agents" not in given else ():
            if nearest(key, ["agents"]):
                raise ValueError("a field is nearly `agents`. Spell it so")
        return given


class Token(TokenRequest):
    id: str
    created: str


class NewToken(Token):
    token: str = Field(description="Shown only this once.")


class Tokens(BaseModel):
    tokens: list[Token]


@router.post("", status_code=201)
async def create_token(wanted: TokenRequest, holder: TokenHolder, par: Par) -> NewToken:
    if wanted.admin and wanted.agents is not None:
        message = "An admin token reaches every agent. Give either --admin or --agent."
        raise AgentError("invalid_input", message, 422)
    if wanted.approve and wanted.agents is None and not wanted.admin:
        wanted.agents = wanted.approve
    action = Action(holder, "token.create", details=wanted.model_dump(exclude_defaults=True))
    async with par.fleet.store.audit.performing(action):
        made = await par.tokens.create(wanted.label, wanted.agents, wanted.admin, wanted.approve)
    return NewToken(**wanted.model_dump(), **made)


@router.get("")
async def list_tokens(par: Par) -> Tokens:
    return Tokens(tokens=[Token(**token) for token in par.tokens.all()])


@router.delete("/{id_or_label}")
async def revoke_token(id_or_label: str, holder: TokenHolder, par: Par) -> dict[str, str]:
    # Looked up first, since someone may have given the token itself by mistake.
    action = Action(holder, "token.revoke", details={"label": par.tokens.label_of(id_or_label)})
    async with par.fleet.store.audit.performing(action):
        await par.access.revoke(id_or_label)
    return {"revoked": id_or_label}
