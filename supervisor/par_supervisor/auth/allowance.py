"""Which keys of a manifest are the admin's, and when a package asks for more than was allowed.

Every key of `Manifest` is in `LIMITED` or `OWN`, which a test checks. The keys of `Grants`, such as
`mounts` and `public`, need no rule: only config sets them, and that is the admin's.
"""

import json
import re
from collections.abc import Callable, Collection
from operator import attrgetter, ge, le
from typing import Any

from apkg_tools.manifest import ALL_AGENTS, Manifest
from apkg_tools.manifest.network import allows_more
from apkg_tools.parsing.units import format_size
from par_supervisor.store.agents import AgentRecord
from par_supervisor.store.revision import granted
from par_wire.spec import mount_variable

_PLACEHOLDER = re.compile(r"(?<!\$)\$\{(\w+)")
_SET_BY_PAR = (
    *("AGENT_NAME", "AGENT_MODE", "AGENT_CODE_PATH", "WORKSPACE_PATH"),
    *("HOME", "TMPDIR", "PATH", "VIRTUAL_ENV"),
)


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


def excesses(asked: Manifest, allowed: Manifest, harmless: Collection[str]) -> list[str]:
    """A line for each key that is beyond the allowed manifest.

    Overrides play no part. If one could excuse a key, unsetting it would not take the right away.
    """
    found = []
    for key, within in LIMITED.items():
        value, bound = (_granted(each, key, harmless) for each in (asked, allowed))
        if not within(value, bound):
            found.append(f"{key}: {_shown(key, value)} (allowed: {_shown(key, bound)})")
    return found


def harmless_variables(
    record: AgentRecord, secrets: Collection[str], passed: Collection[str]
) -> set[str]:
    """Those that the agent gets anyway. Any other name would be filled by a later --pass-env."""
    mounts = map(mount_variable, granted(record.overrides).mounts)
    return {*_SET_BY_PAR, *mounts, *secrets}.difference(passed)


def adds_builds(asked: Manifest, allowed: Manifest) -> bool:
    """Whether installing it may run code that no admin chose. A project's files can name any."""
    return asked.project or not set(asked.dependencies) <= set(allowed.dependencies)


def _granted(manifest: Manifest, key: str, harmless: Collection[str]) -> Any:
    if key == "subscriptions":
        return {each.topic for each in manifest.subscriptions}
    if key == "secrets":
        return set(manifest.secrets).difference(harmless)
    if key == "environment":
        named = _PLACEHOLDER.findall(" ".join(manifest.environment.values()))
        return set(named).difference(harmless)
    return attrgetter(key)(manifest)


def _shown(key: str, value: Any) -> str:
    if value is None:
        return "unlimited"
    if key in ("resources.memory", "resources.file_size"):
        return format_size(value)
    text = json.dumps(value, default=sorted)[:200]
    return f"placeholders for {text}" if key == "environment" else text
