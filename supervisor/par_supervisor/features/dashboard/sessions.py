"""Signing in to the dashboard and out of it, and the links that sign in once."""

import re
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field

from par_supervisor.api.dependencies import Par, Services, TokenHolder
from par_supervisor.core.settings import is_loopback
from par_supervisor.gateway.visits import SIGN_IN_PATH, TO_DOCS
from par_supervisor.store.audit import Action
from par_supervisor.store.sessions import Session
from par_wire.errors import AgentError
from par_wire.tickets import ADMIN, ANONYMOUS, TOKEN_PRINCIPAL

router = APIRouter(prefix="/v1/session", tags=["dashboard"])


class SignedIn(BaseModel):
    principal: str
    label: str
    admin: bool
    manage: list[str]
    approve: list[str]
    open_mode: bool = Field(description="Whether agents can be called with no token.")


class NewSession(BaseModel):
    key: str = Field(description="A bearer token that stands for the one that asked.")
    expires: datetime


class LinkRequest(BaseModel):
    agent: str | None = Field(None, description="For this agent's own page, not the dashboard.")
    docs: bool = Field(False, description="Lead to that agent's `/docs`.")


class Link(BaseModel):
    url: str


async def _presented(request: Request, par: Par, _: TokenHolder) -> Session | None:
    """None if the request came with a token itself."""
    authorization = dict(request.scope["headers"])[b"authorization"]
    return par.tokens.sessions.find(authorization.rpartition(b" ")[2])


Presented = Annotated[Session | None, Depends(_presented)]


def _check_may_sign_in(par: Services, principal: str) -> None:
    scope = par.tokens.scopes[principal]
    if not (scope.admin or scope.manage or scope.approve):
        message = (
            "That token only calls agents. "
            "The dashboard needs an admin token, or one made with --manage or --approve."
        )
        raise AgentError("forbidden", message, 403)


@router.get("")
async def show_session(par: Par, holder: TokenHolder) -> SignedIn:
    """Whose token or session this is, and what it may do in the dashboard."""
    _check_may_sign_in(par, holder)
    scope, token_id = par.tokens.scopes[holder], holder.removeprefix(TOKEN_PRINCIPAL)
    return SignedIn(
        principal=holder,
        label=ADMIN if holder == ADMIN else par.tokens.label_of(token_id),
        admin=scope.admin,
        manage=sorted(scope.manage),
        approve=sorted(scope.approve),
        open_mode=par.settings.open_mode,
    )


@router.post("", status_code=201)
async def sign_in(par: Par, holder: TokenHolder, presented: Presented) -> NewSession:
    """Exchange a token for a session, which ends at sign-out, with the token, or after a week."""
    _check_may_sign_in(par, holder)
    session = presented or Session.begin(holder)  # A session can't prolong itself.
    async with par.fleet.store.audit.performing(Action(holder, "sign-in")):
        key = await par.tokens.sessions.issue(session, "key")
    return NewSession(key=key, expires=datetime.fromtimestamp(session.expires, UTC))


@router.delete("")
async def sign_out(par: Par, holder: TokenHolder, presented: Presented) -> dict[str, bool]:
    """End this session, in every tab and agent's page that it opened."""
    if presented:
        try:
            async with par.fleet.store.audit.performing(Action(holder, "sign-out")):
                await par.tokens.sessions.end(presented)
        finally:
            await par.access.enforce()
    return {"ended": presented is not None}


@router.post("/links", status_code=201)
async def make_link(
    wanted: LinkRequest, request: Request, par: Par, holder: TokenHolder, presented: Presented
) -> Link:
    """A link that signs a browser in once, within 10 minutes."""
    session, name, suffix = presented or Session.begin(holder), wanted.agent, ""
    if name is None:
        _check_may_sign_in(par, holder)
        address = f"{_own_url(request, par)}/?sign-in="
    else:
        par.access.policy.check_call(holder, name)
        origin = _agent_origin(name, request, par)
        if par.access.policy.may_call(ANONYMOUS, name):
            return Link(url=f"{origin}/docs" if wanted.docs else f"{origin}/")
        suffix = TO_DOCS.decode() if wanted.docs else ""
        session, address = session.for_agent(name), f"{origin}{SIGN_IN_PATH.decode()}?"
    async with par.fleet.store.audit.performing(Action(holder, "sign-in.link", name)):
        return Link(url=address + await par.tokens.sessions.issue(session, "link") + suffix)


def _own_url(request: Request, par: Services) -> str:
    """By the name that the caller used, which may be a tunnel's."""
    settings, host = par.settings, request.headers.get("host", "")
    if settings.public_url or not re.fullmatch(r"([\w.-]+|\[[\w:.]+\])(:\d{1,5})?", host):
        return (settings.public_url or settings.local_url).rstrip("/")
    return f"{'https' if settings.tls_cert else 'http'}://{host}"


def _agent_origin(name: str, request: Request, par: Services) -> str:
    own, domain = urlsplit(_own_url(request, par)), par.settings.agent_domain
    host = own.hostname or ""
    if domain is None and not (is_loopback(host) or host.endswith(".localhost")):
        message = (
            f"{name} has no host name of its own at {host}. Serve with --agent-domain DOMAIN, "
            "or reach PAR through an SSH tunnel to localhost."
        )
        raise AgentError("no_agent_domain", message, 409)
    port = re.search(r"(:\d+)?$", own.netloc)
    return f"{own.scheme}://{name}.{domain or 'localhost'}{port[0] if port else ''}"


async def spend_link(par: Services, code: str) -> str | None:
    """The key of a session, or None if the code is unknown, used or too old."""
    sessions, secret = par.tokens.sessions, code.encode(errors="replace")
    session = sessions.find(secret, "link")
    if session is None or session.principal not in par.tokens.scopes:
        return None
    action = Action(session.principal, "sign-in", details={"by": "link"})
    async with par.fleet.store.audit.performing(action):
        return await sessions.exchange(secret, session)
