"""Plugs `POST /v1/backup` into the supervisor."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.responses import StreamingResponse

from par_supervisor.api.dependencies import Par, TokenHolder, require_admin
from par_supervisor.api.host import Host
from par_supervisor.core.data_folder import remove_tree
from par_supervisor.features.backup.contents import backup_bytes, snapshot_database
from par_supervisor.store.audit import Action
from par_supervisor.store.secrets import keep_own_key
from par_wire.errors import AgentError

# How long to wait for the last backup, which ends a moment after its client has the last byte.
_HANDOVER = 0.5
router = APIRouter(prefix="/v1", tags=["backup"], dependencies=[Depends(require_admin)])


class _Archive(StreamingResponse):
    media_type = "application/gzip"


def attach(host: Host) -> None:
    host.api.state.backing_up = asyncio.Lock()
    host.api.include_router(router)


async def _begin(request: Request, holder: TokenHolder, par: Par) -> AsyncIterator[Iterator[bytes]]:
    """The backup's chunks. As a dependency, it cleans up after the reply, however that ends."""
    par.data.make_folders()
    folder = Path(tempfile.mkdtemp(prefix="backup-", dir=par.data.temp))
    try:
        async with _one_at_a_time(request.app.state.backing_up):
            snapshot = folder / par.data.database.name
            await asyncio.to_thread(keep_own_key, par.data, par.fleet.store.secrets_key)
            with par.fleet.operations.hold():
                async with par.fleet.store.audit.performing(Action(holder, "backup")):
                    warnings = await asyncio.to_thread(snapshot_database, par.data, snapshot)
                chunks = backup_bytes(par.data, snapshot, warnings)
                try:
                    yield chunks
                finally:
                    with contextlib.suppress(ValueError):  # At a shutdown, a thread may run it.
                        chunks.close()
    finally:
        await asyncio.to_thread(remove_tree, folder)


@contextlib.asynccontextmanager
async def _one_at_a_time(turn: asyncio.Lock) -> AsyncIterator[None]:
    """A second backup would drop the first one's file locks: they are per process."""
    try:
        await asyncio.wait_for(turn.acquire(), _HANDOVER)
    except TimeoutError:
        message = "Another backup is under way. Try again after it."
        raise AgentError("conflict", message, 409) from None
    try:
        yield
    finally:
        turn.release()


@router.post("/backup", response_class=_Archive)
async def back_up(chunks: Annotated[Iterator[bytes], Depends(_begin)]) -> _Archive:
    """A gzip tarball of the data folder. It holds the secrets, and their key if PAR made it."""
    return _Archive(chunks, headers={"cache-control": "no-store"})
