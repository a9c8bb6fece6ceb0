"""Deploying agents; starting, stopping and watching them; and downloading their packages."""

import asyncio
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse, StreamingResponse
from pydantic import BaseModel, Field

from apkg_tools.errors import PackageTooLarge
from par_supervisor.agents.operations import outcome
from par_supervisor.agents.status import AgentStatus
from par_supervisor.api.dependencies import Par, Services, TokenHolder, for_managers
from par_supervisor.api.listing import list_of_agents
from par_supervisor.core.errors import package_lost
from par_wire.errors import AgentError
from par_wire.http.events import DONE_EVENT, error_event, item_event

router = APIRouter(prefix="/agents", tags=["agents"])
_Pair = Annotated[str, Field(pattern=r"^[^\x00=]+=[^\x00]*$")]
BINARY_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


class AgentStatuses(BaseModel):
    agents: list[AgentStatus]


@router.post(
    "",
    response_model=AgentStatus,
    responses={201: {"model": AgentStatus}},
    openapi_extra=BINARY_BODY,
)
@for_managers
async def deploy(
    request: Request,
    response: Response,
    holder: TokenHolder,
    par: Par,
    pairs: Annotated[tuple[_Pair, ...], Query(alias="set")] = (),
    canary: Annotated[int | None, Query(ge=1, le=99)] = None,
) -> AgentStatus | Response:
    """Deploy the package in the body, and answer once it serves: 201 if the agent is new.

    Each `set=KEY=VALUE` is an override that takes effect in the same change.
    With `canary`, the package takes that percentage of the calls, beside the version that serves.
    With `Accept: text/event-stream`, the answer is a stream of `{"progress"}` items and then
    `{"status"}`.
    """
    overrides = dict(pair.split("=", 1) for pair in pairs)
    archive = await receive_package(request, request.stream(), par)
    if "text/event-stream" in request.headers.get("accept", ""):
        steps: asyncio.Queue[str | None] = asyncio.Queue()
        deploying = par.fleet.deploy(archive, overrides, steps.put_nowait, by=holder, canary=canary)
        deploying.add_done_callback(lambda _: steps.put_nowait(None))

        async def events() -> AsyncIterator[bytes]:
            while (step := await steps.get()) is not None:
                yield item_event(json.dumps({"progress": step}).encode())
            try:
                status = par.status.of(await outcome(deploying)).model_dump_json()
                yield item_event(b'{"status": %s}' % status.encode()) + DONE_EVENT
            except AgentError as error:
                yield error_event(error, request.state.request_id)

        return StreamingResponse(events(), media_type="text/event-stream")
    known = set(par.fleet.agents)
    agent = await outcome(par.fleet.deploy(archive, overrides, by=holder, canary=canary))
    response.status_code = 200 if agent.name in known else 201
    return par.status.of(agent)


async def receive_package(request: Request, chunks: AsyncIterator[bytes], par: Services) -> Path:
    limits, archive = par.settings.archive_limits, par.data.scratch_path()
    try:
        limits.check_packed(int(request.headers.get("content-length", 0)))
        with open(archive, "wb") as file:
            async for chunk in chunks:
                limits.check_packed(file.tell() + len(chunk))
                file.write(chunk)
    except BaseException as error:
        archive.unlink(missing_ok=True)
        if isinstance(error, PackageTooLarge):
            raise AgentError("too_large", str(error), 413) from None
        raise
    return archive


@router.get("", response_model=AgentStatuses)
@for_managers
async def list_agents(holder: TokenHolder, par: Par) -> Response:
    agents = (it for it in par.fleet.by_name() if par.access.policy.manages(holder, it.name))
    return await list_of_agents(map(par.status.of, agents))


@router.get("/{name}")
@for_managers
async def status(name: str, par: Par) -> AgentStatus:
    return par.status.of(par.fleet.get(name))


@router.delete("/{name}")
async def remove(name: str, holder: TokenHolder, par: Par, purge: bool = False) -> dict[str, str]:
    """Stop the agent and delete its settings, secrets and logs; with `purge`, its workspace too."""
    await par.fleet.remove(name, purge=purge, by=holder)
    return {"removed": name}


@router.post("/{name}/start")
async def start(name: str, holder: TokenHolder, par: Par) -> AgentStatus:
    return par.status.of(await par.fleet.start(name, by=holder))


@router.post("/{name}/stop")
async def stop(name: str, holder: TokenHolder, par: Par) -> AgentStatus:
    """Calls in flight get the drain timeout to finish. It stays stopped until started."""
    return par.status.of(await par.fleet.stop(name, by=holder))


@router.post("/{name}/restart")
@for_managers
async def restart(name: str, holder: TokenHolder, par: Par) -> AgentStatus:
    """Replace the workers, losing no call."""
    return par.status.of(await par.fleet.restart(name, by=holder))


@router.post("/{name}/rollback")
@for_managers
async def rollback(name: str, holder: TokenHolder, par: Par) -> AgentStatus:
    """Drop the canary. With none, return to the package before; a second rollback undoes that."""
    return par.status.of(await par.fleet.rollback(name, by=holder))


@router.post("/{name}/promote")
@for_managers
async def promote(name: str, holder: TokenHolder, par: Par) -> AgentStatus:
    """Give the canary every call."""
    return par.status.of(await par.fleet.promote(name, by=holder))


@router.get("/{name}/logs", response_class=PlainTextResponse)
@for_managers
async def logs(
    name: str, par: Par, lines: Annotated[int, Query(ge=0, le=10**6)] = 200, follow: bool = False
) -> Response:
    log = par.fleet.get(name).log
    headers = {"x-content-type-options": "nosniff"}
    if follow:
        return StreamingResponse(log.follow(lines), media_type="text/plain", headers=headers)
    return PlainTextResponse(await log.last(lines), headers=headers)


@router.get("/{name}/package", response_class=FileResponse)
async def download_package(name: str, par: Par) -> FileResponse:
    """The deployed package, byte for byte. Its SHA-256 is the `digest` in the agent's status."""
    digest = par.fleet.get(name).record.package.digest
    if not await asyncio.to_thread(par.data.has_package, digest):
        raise package_lost()
    path = par.data.package_archive(digest)
    return FileResponse(path, media_type="application/octet-stream", filename=f"{name}.apkg")
