"""The libraries that a Python worker needs beneath its project's own.

The project's versions win. A need is installed only if the project lacks that library, at a
version that fits the project's pins. So the ranges are wide, and the worker must run on all of
each: `tests/worker/pins/` deploys projects from their old ends.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

from apkg_tools.manifest import Manifest

if TYPE_CHECKING:  # It loads slowly, and few workers need it.
    from packaging.requirements import Requirement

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


def installed(requirements: Iterable[str]) -> set[str] | None:
    """The distributions here that meet these and all that they need. None if they fall short."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    waiting = [need for need in map(Requirement, requirements) if _applies(need, ())]
    seen: set[tuple[str, frozenset[str]]] = set()
    while waiting:
        need = waiting.pop()
        name, extras = canonicalize_name(need.name), frozenset(need.extras)
        version, needs = _distribution(name, extras)
        if need.url or version is None or not need.specifier.contains(version, prereleases=True):
            return None
        if (name, extras) not in seen:
            seen.add((name, extras))
            waiting += needs
    return {name for name, _ in seen}


@lru_cache(1024)
def _distribution(name: str, extras: frozenset[str]) -> tuple[str | None, list["Requirement"]]:
    """Its installed version, and what it needs with these extras."""
    from importlib import metadata

    from packaging.requirements import Requirement

    try:
        found = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return None, []
    needs = map(Requirement, found.requires or ())
    return found.version, [need for need in needs if _applies(need, extras)]


def _applies(need: "Requirement", extras: Iterable[str]) -> bool:
    marker = need.marker
    return marker is None or any(marker.evaluate({"extra": extra}) for extra in ("", *extras))
