"""Tells whether an agent can run without its project's files.

PAR's first release read only `dependencies` and requirements.txt. An agent written for it may have
a pyproject.toml that was never built, or a .python-version for its author's laptop.
"""

import re
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from packaging.utils import canonicalize_name

from apkg_tools.parsing.requirements import RequirementFiles, requirement_name
from apkg_tools.project.folder import Project

# The first release had none of these, and `apkg adopt` always writes one.
_LATER_KEYS = ("python", "setup", "command", "mcp_server", "workdir")


def is_optional(project: Project, listed: RequirementFiles, values: Mapping[str, Any]) -> bool:
    """Whether the agent asks for nothing that only its project's files can give."""
    needs_a_path = any(line.path != "." and not line.editable for line in listed.paths)
    if needs_a_path or any(map(values.get, _LATER_KEYS)):
        return False
    if listed.requirements:
        return True
    given = set(map(requirement_name, filter(None, values.get("dependencies", []))))
    stated = project.own.project.dependencies if project.own.project else []
    names = {canonicalize_name(re.split(r"[^\w.-]", text.strip())[0]) for text in stated}
    return all(name in given or _comes_with_par(name) for name in names)


def _comes_with_par(name: str) -> bool:
    return bool(name) and any(True for _ in metadata.distributions(name=name))
