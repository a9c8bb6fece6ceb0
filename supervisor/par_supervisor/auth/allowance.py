"""Which keys of a manifest are the admin's, and when a package asks for more than was allowed.

Every key of `Manifest` is in `LIMITED` or `OWN`, which a test checks. The keys of `Grants`, such as
`mounts` and `public`, need no rule: only config sets them, and that is the admin's.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping
from operator import attrgetter, ge, le
from typing import Any

from apkg_tools.manifest import ALL_AGENTS, Manifest
from apkg_tools.manifest.network import allows_more
from apkg_tools.parsing.units import format_size
from par_supervisor.store.revision import configured

_PLACEHOLDER = re.compile(r"\$\{(\w+)")


def _at_most(asked: float | None, allowed: float | None) -> bool:
    """None is no limit."""
    return allowed is None or (asked is not None and asked <= allowed)


def _calls_within(asked: list[str], allowed: list[str]) -> bool:
    return all(it in allowed or (ALL_AGENTS in allowed and "://" not in it) for it in asked)


def _model_within(asked: bool | str, allowed: bool | str) -> bool:
    """Leaving the gateway is a gain too: the worker would get the keys among its secrets."""
    return asked == allowed or allowed is True


# For each key, whether the first value is within the second. Those in `_granted` are sets of names.
LIMITED: dict[str, Callable[[Any, Any], bool]] = {
    "calls": _calls_within,
    "network": lambda asked, allowed: not allows_more(asked, allowed),
    "model": _model_within,
    "installs": le,
    "replicas": le,
    "subscriptions": le,
    "secrets": le,
    "environment": le,
    "resources.cpu": _at_most,
    "resources.memory": _at_most,
    "resources.processes": _at_most,
    "resources.open_files": _at_most,
    "resources.file_size": _at_most,
    "budget.tokens_per_run": _at_most,
    "budget.tokens_per_day": _at_most,
    "budget.cost_per_run": _at_most,
    "budget.cost_per_day": _at_most,
    "budget.include_callees": ge,
}
# What the agent is and when it works. Its own code could do as much. An override still wins.
OWN = {
    *("name", "version", "description", "exports", "chat", "settings", "modes", "affinity"),
    *("main", "command", "port", "health", "mcp_server", "workdir", "app", "grpc", "rest", "ui"),
    *("workflow", "python", "project", "project_optional", "dependencies", "setup"),
    *("idle_timeout", "timeout", "mode", "cycle_pause", "resume", "schedules"),
}


def excesses(
    asked: Manifest, allowed: Manifest, overrides: Mapping[str, str], passed: Collection[str]
) -> list[str]:
    """A line for each key that is beyond both the allowed manifest and its overrides.

    A key counts even if an override hides it now, since it would take effect when that is unset.
    """
    overridden = configured(allowed, overrides)
    found = []
    for key, within in LIMITED.items():
        value, *bounds = (_granted(each, key, passed) for each in (asked, allowed, overridden))
        if not any(within(value, bound) for bound in bounds):
            found.append(f"{key}: {_shown(key, value)} (allowed: {_shown(key, bounds[-1])})")
    return found


def _granted(manifest: Manifest, key: str, passed: Collection[str]) -> Any:
    if key == "subscriptions":
        return {each.topic for each in manifest.subscriptions}
    if key == "secrets":  # An agent gets its own secrets, whether or not it lists them.
        return set(manifest.secrets).intersection(passed)
    if key == "environment":
        return set(_PLACEHOLDER.findall(" ".join(manifest.environment.values()))) & set(passed)
    return attrgetter(key)(manifest)


def _shown(key: str, value: Any) -> str:
    if value is None:
        return "unlimited"
    if key in ("resources.memory", "resources.file_size"):
        return format_size(value)
    text = json.dumps(value, default=sorted)[:200]
    return f"{text} of --pass-env" if key in ("secrets", "environment") else text
