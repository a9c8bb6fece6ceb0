"""The libraries that a Python worker needs beneath its project's own.

The project's versions win. A need is installed only if the project lacks that library, at a
version that fits the project's pins. So the ranges are wide, and the worker must run on all of
each: `tests/worker/pins/` deploys projects from their old ends.
"""

from collections.abc import Iterable
from itertools import product

from apkg_tools.manifest import Manifest

# These releases allow an older protobuf than their own generated code accepts, and so fail to load.
_GRPC_SERVICES = ">=1.48,!=1.66.*,!=1.67.*,!=1.68.*,!=1.69.*,!=1.70.*,!=1.71.*,!=1.73.*"
_EVERY_WORKER = (
    "grpcio>=1.49",
    f"grpcio-health-checking{_GRPC_SERVICES}",
    f"grpcio-reflection{_GRPC_SERVICES}",
    "httptools>=0.5",
    "httpx2>=2.18,<3",
    "packaging>=20",
    "protobuf>=3.20",
    "pydantic>=2,<3",
    "pyyaml>=6",
    "setproctitle>=1.3",
    "uvloop>=0.17",
    "websockets>=11",
)
_BY_MANIFEST_KEY = {
    "main": ("uvicorn",),
    "rest": ("fastapi",),
    "ui": ("starlette",),
    "workflow": ("charset-normalizer", "jinja2"),
}

# With a version outside these ranges, no worker can start. Any other pin is the project's affair.
REQUIRED = ("grpcio>=1.49", "protobuf>=3.20", "pydantic>=2,<3")
# httpx2 asks for later versions of these than many lock files have. Resolve with them as uv's
# `--overrides`, so that the project's pins stand. Only anyio can be too old: see `model/hosted.py`.
OVERRIDES = ("anyio", "h11", "idna")


def worker_needs(manifest: Manifest) -> list[str]:
    """The requirements of a worker that runs this agent."""
    by_key = [needs for key, needs in _BY_MANIFEST_KEY.items() if getattr(manifest, key)]
    return [*_EVERY_WORKER, *(need for needs in by_key for need in needs)]


def installed(requirements: Iterable[str]) -> bool:
    """Whether this process can import these, and all that they need, at versions that fit."""
    from importlib import metadata

    from packaging.requirements import Requirement

    waiting, seen = [(text, "") for text in requirements], set()
    while waiting:
        text, extra = entry = waiting.pop()
        need = Requirement(text)
        if entry in seen or (need.marker and not need.marker.evaluate({"extra": extra})):
            continue
        seen.add(entry)
        try:
            found = metadata.distribution(need.name)
        except metadata.PackageNotFoundError:
            return False
        if not need.specifier.contains(found.version, prereleases=True):
            return False
        waiting += product(found.requires or (), need.extras or [""])
    return True
