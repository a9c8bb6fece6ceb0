"""What is installed beside PAR itself, which every worker can import."""

from collections.abc import Iterable
from functools import cache
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from apkg_tools.layout import OWN_DISTRIBUTION
from apkg_tools.parsing.requirements import requirement_name

# The template loads these.
_TEMPLATE_LIBRARIES = {
    *("fastapi", "httptools", "pydantic", "python-multipart", "uvicorn", "uvloop", "websockets"),
    *("grpcio", "grpcio-health-checking", "grpcio-reflection", "protobuf"),
    *("pyyaml", "setproctitle"),
}


@cache
def _distributions() -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    for distribution in metadata.distributions():
        found.setdefault(canonicalize_name(distribution.name or ""), distribution)
    return found


@cache
def installed_versions() -> dict[str, str]:
    return {name: found.version for name, found in sorted(_distributions().items()) if name}


@cache
def _needs(name: str, extras: frozenset[str]) -> list[Requirement]:
    needs = map(Requirement, _distributions()[name].requires or ())
    return [need for need in needs if _applies(need, extras)]


def _applies(requirement: Requirement, extras: Iterable[str] = ()) -> bool:
    marker = requirement.marker
    return marker is None or any(marker.evaluate({"extra": extra}) for extra in ("", *extras))


def satisfied_by_runtime(requirements: Iterable[str]) -> set[str] | None:
    """The installed distributions that meet these requirements, or None if they fall short."""
    waiting = [need for need in map(Requirement, requirements) if _applies(need)]
    seen: set[tuple[str, frozenset[str]]] = set()
    while waiting:
        need = waiting.pop()
        name, extras = canonicalize_name(need.name), frozenset(need.extras)
        version = installed_versions().get(name)
        if need.url or version is None or not need.specifier.contains(version, prereleases=True):
            return None
        if (name, extras) not in seen:
            seen.add((name, extras))
            waiting += _needs(name, extras)
    return {name for name, _ in seen}


def without_par(requirements: Iterable[str]) -> list[str]:
    """An agent may list PAR for its editor's sake; it always gets the one that runs it."""
    return sorted(text for text in requirements if requirement_name(text) != OWN_DISTRIBUTION)


def additions(pins: Iterable[str]) -> list[str]:
    """Those of these pins that the runtime doesn't have."""
    installed = installed_versions()
    return [pin for pin in pins if pin.partition("==")[2] != installed.get(requirement_name(pin))]


@cache
def template_pins() -> list[str]:
    """The versions that the template has loaded, and that a fork of it can't change."""
    names = satisfied_by_runtime(_TEMPLATE_LIBRARIES) or _TEMPLATE_LIBRARIES
    return [f"{name}=={installed_versions()[name]}" for name in sorted(names)]
