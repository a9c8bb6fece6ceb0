"""Gives back the package that an agent runs."""

import asyncio

from fastapi import APIRouter
from fastapi.responses import FileResponse

from par_supervisor.api.dependencies import Par
from par_supervisor.core.errors import package_lost

router = APIRouter(prefix="/agents/{name}", tags=["agents"])


@router.get("/package", response_class=FileResponse)
async def download_package(name: str, par: Par) -> FileResponse:
    """The deployed package, byte for byte. Its SHA-256 is the `digest` in the agent's status."""
    digest = par.fleet.get(name).record.package.digest
    if not await asyncio.to_thread(par.data.has_package, digest):
        raise package_lost()
    path = par.data.package_archive(digest)
    return FileResponse(path, media_type="application/octet-stream", filename=f"{name}.apkg")
