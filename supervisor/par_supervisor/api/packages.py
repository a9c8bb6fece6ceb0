"""Gives back the package that an agent runs."""

from fastapi import APIRouter
from fastapi.responses import FileResponse

from par_supervisor.api.dependencies import Par

router = APIRouter(prefix="/agents/{name}", tags=["agents"])


@router.get("/package", response_class=FileResponse)
async def download_package(name: str, par: Par) -> FileResponse:
    """The deployed package, byte for byte. Its SHA-256 is the `digest` in the agent's status."""
    package = par.fleet.get(name).record.package
    path = par.data.packages / package.digest.removeprefix("sha256:") / "package.apkg"
    return FileResponse(path, media_type="application/octet-stream", filename=f"{name}.apkg")
