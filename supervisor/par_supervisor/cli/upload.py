"""Sends a package to the supervisor, to be deployed."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, BinaryIO
from urllib.parse import urlencode

from apkg_tools.layout import MANIFEST_FILE
from par_supervisor.cli.client import Client, stream_items

_STORED_CODE = re.compile(r'(?<=File ")[^"\n]*/packages/[0-9a-f]{64}/code/')


def pack(folder: Path, file: BinaryIO, warn: Callable[[str], None]) -> None:
    from apkg_tools.package.build import write_package

    def warn_of_packing(warning: str) -> None:
        if not warning.startswith(MANIFEST_FILE):  # Those come back with the status.
            warn(warning)

    write_package(folder, file, warn=warn_of_packing)


def upload(
    client: Client,
    package: IO[bytes],
    progress: Callable[[str], None] = lambda step: None,
    pairs: Sequence[str] = (),
    canary: int | None = None,
) -> dict[str, Any]:
    """Deploy the package, with KEY=VALUE overrides. Returns the agent's status once it serves."""
    headers = {
        "accept": "text/event-stream",
        "content-type": "application/octet-stream",
        "content-length": str(package.seek(0, os.SEEK_END)),
    }
    package.seek(0)
    status: dict[str, Any] = {}
    query = urlencode({"set": pairs, "canary": canary or ()}, doseq=True, errors="surrogateescape")
    with client.open("POST", f"/v1/agents?{query}".removesuffix("?"), package, headers) as reply:
        for item in stream_items(reply):
            if "progress" in item:
                progress(item["progress"])
            status = item.get("status", status)
    return status


def with_own_paths(text: str, folder: Path) -> str:
    """Make a traceback name the files in `folder`, not the supervisor's copy of them."""
    return _STORED_CODE.sub(lambda _: f"{folder}/", text)
