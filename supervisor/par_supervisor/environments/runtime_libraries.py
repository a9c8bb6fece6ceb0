"""What is installed beside PAR itself, which every worker can import."""

from collections.abc import Iterable
from functools import cache
from importlib import metadata

from packaging.utils import canonicalize_name

from apkg_tools.layout import OWN_DISTRIBUTION
from apkg_tools.parsing.requirements import requirement_name
from par_wire import needs

# The template loads these.
_TEMPLATE_LIBRARIES = {
    *("fastapi", "httptools", "pydantic", "python-multipart", "uvicorn", "uvloop", "websockets"),
    *("grpcio", "grpcio-health-checking", "grpcio-reflection", "protobuf"),
    *("pyyaml", "setproctitle"),
}


@cache
def installed_versions() -> dict[str, str]:
    versions: dict[str, str] = {}
    for found in metadata.distributions():
        if name := found.name:
            versions.setdefault(canonicalize_name(name), found.version)
    return dict(sorted(versions.items()))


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
    names = needs.installed(_TEMPLATE_LIBRARIES) or _TEMPLATE_LIBRARIES
    return [f"{name}=={installed_versions()[name]}" for name in sorted(names)]
