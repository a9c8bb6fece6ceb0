"""Fetches an Agent's package once, to learn from its manifest what its pods will need."""

import asyncio
import hashlib
import tempfile
from pathlib import Path

import aiohttp

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from apkg_tools.manifest.near_misses import refuse_near_misses
from apkg_tools.package.archive import unpack
from apkg_tools.package.contents import ArchiveLimits
from apkg_tools.reader import read_manifest
from par_operator.resource import Problem, Resource

_TIMEOUT = aiohttp.ClientTimeout(total=600, sock_connect=15, sock_read=60)
_DOWNLOADS = asyncio.Semaphore(2)  # Each may fill 2.5 GB of the disk.


async def packaged_manifest(agent: Resource) -> Manifest:
    """The package's manifest. It is cached in the status, so a restart needs no download."""
    wanted = agent.spec["package"]
    if agent.status.get("package", {}).get("sha256") != wanted["sha256"]:
        async with _DOWNLOADS:
            manifest = await _fetch(wanted["url"], wanted["sha256"])
        agent.status["package"] = {
            "sha256": wanted["sha256"],
            # Its `environment` may hold what a reader of the status should not see.
            "manifest": manifest.model_dump_json(exclude={"environment"}, exclude_defaults=True),
        }
    return Manifest.model_validate_json(agent.status["package"]["manifest"])


async def _fetch(url: str, sha256: str) -> Manifest:
    with tempfile.TemporaryDirectory() as scratch:
        archive, folder = Path(scratch, "package"), Path(scratch, "unpacked")
        try:
            if (found := await _download(url, archive)) != sha256:
                message = f"The package has the SHA-256 {found}, not {sha256}. Check both."
                raise Problem("ChecksumMismatch", message, retry=True)
            await asyncio.to_thread(unpack, archive, folder)
            loaded = await asyncio.to_thread(read_manifest, folder)
            refuse_near_misses(loaded.near_misses)
            return loaded.manifest
        except PackageError as error:
            raise Problem("InvalidPackage", str(error).replace(f"{scratch}/", "")) from None


async def _download(url: str, destination: Path) -> str:
    """Returns its SHA-256. No message quotes the URL, which may hold a credential."""
    digest, limits = hashlib.sha256(), ArchiveLimits()
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT, auto_decompress=False) as session,
            session.get(url, headers={"Accept-Encoding": "identity"}) as reply,
        ):
            if reply.status != 200:
                message = f"spec.package.url answered {reply.status}. Check the URL."
                raise Problem("DownloadFailed", message, retry=True)
            limits.check_packed(reply.content_length or 0)
            with destination.open("wb") as file:
                async for chunk in reply.content.iter_chunked(2**20):
                    limits.check_packed(file.tell() + len(chunk))
                    digest.update(chunk)
                    file.write(chunk)
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        message = (
            f"spec.package.url can't be fetched: {cause}. "
            "Check the URL, and that the operator can reach it."
        )
        raise Problem("DownloadFailed", message, retry=True) from None
    return digest.hexdigest()
