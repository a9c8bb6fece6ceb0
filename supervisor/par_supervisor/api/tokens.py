"""Making, listing and revoking tokens."""

import time
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, Field, StrictFloat, model_validator

from apkg_tools.manifest import NAME_PATTERN
from apkg_tools.parsing.findings import nearest
from apkg_tools.parsing.units import parse_duration
from par_supervisor.api.dependencies import Par, TokenHolder
from par_supervisor.core.rates import Rate
from par_supervisor.store.audit import Action
from par_supervisor.store.tokens import Scope
from par_wire.errors import AgentError

router = APIRouter(prefix="/tokens", tags=["tokens"])
_Names = list[Annotated[str, Field(pattern=NAME_PATTERN)]]
_OPEN_MODE: Any = Field(description="Whether agents can be called with no token at all.")
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class _Rights(BaseModel):
    label: str = Field(pattern=r"^\w[\w .@:-]*$", max_length=100)
    agents: _Names | None = Field(
        default=None,
        description="The agents that it may call. Null for all, or with `approve` or `manage`, "
        "for only those.",
    )
    admin: bool = False
    approve: _Names = Field(
        default=[], description="The agents whose questions for an approver it may answer."
    )
    manage: _Names = Field(
        default=[], description="The agents that it may deploy, restart and roll back."
    )
    rate: str | None = Field(default=None, description="Its requests, like `60/m`.")


class TokenRequest(_Rights):
    expires: str | StrictFloat | None = Field(
        default=None, description="A duration like `30d`, seconds, or an ISO 8601 time."
    )

    @model_validator(mode="before")
    @classmethod
    def _spelt_right(cls, given: Any) -> Any:
        """A misspelt limit that was ignored would give a token without it."""
        for meant in ("agents", "expires", "rate", "manage"):
            for key in given if isinstance(given, dict) and meant not in given else ():
                if key not in cls.model_fields and (nearest(key, [meant]) or meant in key):
                    raise ValueError(f"a field is nearly `{meant}`. Spell it so")
        return given


class Token(_Rights):
    id: str
    created: str
    expires: datetime | None
    expired: bool


class NewToken(Token):
    token: str = Field(description="Shown only this once.")
    open_mode: bool = _OPEN_MODE


class Tokens(BaseModel):
    tokens: list[Token]
    open_mode: bool = _OPEN_MODE


@router.post("", status_code=201)
async def create_token(wanted: TokenRequest, holder: TokenHolder, par: Par) -> NewToken:
    if wanted.admin and (wanted.agents is not None or wanted.manage):
        narrower = "--manage" if wanted.manage else "--agent"
        message = f"An admin token reaches every agent. Give either --admin or {narrower}."
        raise AgentError("invalid_input", message, 422)
    if wanted.agents is None and not wanted.admin:
        wanted.agents = list(dict.fromkeys(wanted.approve + wanted.manage)) or None
    try:
        expires = None if wanted.expires is None else _expiry(str(wanted.expires))
        rate = None if wanted.rate is None else Rate.parse(wanted.rate)
    except ValueError as error:
        raise AgentError("invalid_input", str(error), 422) from None
    scope = Scope(wanted.admin, wanted.agents, wanted.approve, wanted.manage, expires, rate)
    action = Action(holder, "token.create", details=wanted.model_dump(exclude_defaults=True))
    async with par.fleet.store.audit.performing(action):
        made = await par.tokens.create(wanted.label, scope)
    return NewToken(label=wanted.label, open_mode=par.settings.open_mode, **made, **_shown(scope))


@router.get("")
async def list_tokens(par: Par) -> Tokens:
    tokens = [
        Token(id=token.id, label=token.label, created=token.created, **_shown(token.scope))
        for token in par.tokens.all()
    ]
    return Tokens(tokens=tokens, open_mode=par.settings.open_mode)


@router.delete("/{id_or_label}")
async def revoke_token(id_or_label: str, holder: TokenHolder, par: Par) -> dict[str, str]:
    # Looked up first, since someone may have given the token itself by mistake.
    action = Action(holder, "token.revoke", details={"label": par.tokens.label_of(id_or_label)})
    async with par.fleet.store.audit.performing(action):
        await par.access.revoke(id_or_label)
    return {"revoked": id_or_label}


def _expiry(text: str) -> float:
    """Seconds since the epoch. A time with no zone is in UTC."""
    now = time.time()
    try:
        expires = now + parse_duration(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text.strip())
        except ValueError:
            fix = "Write it like 30d, 12h or 2030-01-31T18:00Z."
            raise ValueError(f"The expiry {text[:40]!r} is no duration or time. {fix}") from None
        expires = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if expires <= now:
        raise ValueError(f"The expiry {text[:40]!r} has passed. Give a later one, like 30d.")
    if expires > _LATEST:
        raise ValueError(f"The expiry {text[:40]!r} is too far off. For none, leave it out.")
    return expires


def _shown(scope: Scope) -> dict[str, Any]:
    return vars(scope) | {
        "rate": scope.rate and scope.rate.text,
        "expires": scope.expires and datetime.fromtimestamp(scope.expires, UTC),
        "expired": scope.expires is not None and scope.expires <= time.time(),
    }
