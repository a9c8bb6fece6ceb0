"""Finds unknown keys that were probably meant to restrict the agent.

Most unknown keys are only warnings. To ignore `netwrok: false` would leave the network open, so a
new package may not hold one. A package that a supervisor has stored already keeps working.
"""

import re
from collections.abc import Collection

from apkg_tools.errors import PackageError
from apkg_tools.manifest.keys import RESTRICTING_KEYS
from apkg_tools.parsing.findings import Findings, nearest

_SHORTEST_ABBREVIATION = 3
# Words with meanings of their own, which only look like `resources`, `calls` or `internal`.
_OTHER_WORDS = {"source", "sources", "callbacks", "files", "interval", "external"}


def find_near_misses(findings: Findings) -> list[str]:
    """An error for each near miss among the keys that were ignored."""
    errors = Findings(findings.file, lines=findings.lines)
    for path, name, siblings in findings.ignored_keys:
        if errors.full:
            break
        meant = _meant(name, siblings)
        if meant is None or meant not in RESTRICTING_KEYS:
            continue
        place = RESTRICTING_KEYS[meant]
        fix = f"Did you mean `{meant}`?" if meant in siblings else f"`{meant}` belongs {place}."
        risk = "and ignoring it could leave the agent unrestricted"
        errors.error(path, f"unknown key, {risk}. {fix} If the key is your own, prefix it `x-`.")
    return errors.errors


def refuse_near_misses(near_misses: list[str]) -> None:
    if near_misses:
        raise PackageError("\n".join(near_misses))


def _meant(name: str, siblings: Collection[str]) -> str | None:
    """The key that `name` resembles: a sibling, or else a restricting key from another level."""
    if name.lower() in _OTHER_WORDS:
        return None
    if match := nearest(name, [*siblings, *RESTRICTING_KEYS]):
        return match
    # `nearest` does not catch a short key's swapped letters (`cup`), an abbreviation (`mem`) or
    # an added word (`timeout_seconds`).
    lowered = name.lower()
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    for key in RESTRICTING_KEYS:
        swapped = len(lowered) == len(key) and sorted(lowered) == sorted(key)
        abbreviated = len(lowered) >= _SHORTEST_ABBREVIATION and key.startswith(lowered)
        if key in siblings and (swapped or abbreviated or key in words):
            return key
    return None
