"""What the routes of history and requests are given: who looks, and a store that is up to date."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from par_supervisor.api.dependencies import Par, TokenHolder
from par_supervisor.auth.policy import Policy
from par_supervisor.features.observability.recorder import Recorder
from par_wire.errors import AgentError


@dataclass(frozen=True)
class Viewer:
    """An admin, or a token that manages some agents."""

    principal: str
    policy: Policy

    @property
    def agents(self) -> Collection[str] | None:
        """None for all."""
        return None if self.policy.is_admin(self.principal) else self.policy.managed(self.principal)

    def sees(self, agent: str) -> bool:
        return self.policy.manages(self.principal, agent)

    def check(self, agent: str) -> None:
        self.policy.check_manage(self.principal, agent)


async def _viewer(par: Par, holder: TokenHolder) -> Viewer:
    policy = par.access.policy
    if not policy.managed(holder):
        policy.check_admin(holder)
    return Viewer(holder, policy)


Viewing = Annotated[Viewer, Depends(_viewer)]


async def _saved(request: Request, _: Viewing) -> Recorder:
    recorder: Recorder | None = request.app.state.recorder
    if recorder is None:
        message = "This supervisor keeps no history. Start it without --no-history."
        raise AgentError("history_off", message, 409)
    await recorder.save()
    return recorder


Saved = Annotated[Recorder, Depends(_saved)]
