"""Adds what a project's own files declare to the values of its manifest."""

from collections.abc import MutableMapping
from typing import Any

from apkg_tools.layout import PYPROJECT_FILE
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.python_versions import as_range
from apkg_tools.parsing.requirements import RequirementFiles, check_requirement, without_repeats
from apkg_tools.project.folder import Project
from apkg_tools.project.optional import is_optional
from apkg_tools.project.python import WORKER_PYTHONS, overlap, wanted_python

Values = MutableMapping[str, Any]


def merge_project(
    project: Project, listed: RequirementFiles, values: Values, findings: Findings, by_pixell: bool
) -> str:
    """Sets `dependencies` and the `project` fields. Returns the Pythons that may run the agent."""
    own = project.own
    requirements = [*filter(None, values.get("dependencies", [])), *listed.requirements]
    if by_pixell and not project.lock:
        # Its pyproject.toml only stands in for requirements.txt, and may not be buildable.
        values["dependencies"] = without_repeats([*requirements, *_stated(project)])
        values["project"] = False
        return ""
    values["dependencies"] = without_repeats(requirements)
    optional = is_optional(project, listed, values)  # Before `runtime` sets `python`.
    has_pyproject = own.project or own.is_package or own.tool.uv.workspace
    beyond_a_list = listed.hashes or listed.constraints or listed.paths
    values["project"] = bool(has_pyproject or project.lock or project.version_file or beyond_a_list)
    if not values.get("python") and not project.version_file:
        values["python"] = _from_runtime(values.get("runtime"), findings)
    has_any = values["project"] or values.get("python") or findings.errors
    values["project_optional"] = optional and bool(has_any)
    for folder in dict.fromkeys((project.folder, project.root)):
        if project.pyproject(folder).tool.uv.names_an_index:
            problem = "its indexes are not used: the supervisor's operator chooses the index."
            project.about(folder / PYPROJECT_FILE).warn("tool.uv", problem)
    return wanted_python(project, values, findings)


def _stated(project: Project) -> list[str]:
    try:
        metadata = project.own.project
        return [check_requirement(text) for text in (metadata.dependencies if metadata else ())]
    except ValueError as error:
        project.about(project.folder / PYPROJECT_FILE).error("project.dependencies", str(error))
        return []


def _from_runtime(runtime: object, findings: Findings) -> str | None:
    """Other tools write `runtime: {python: ">=3.8"}`. It is only advice, so it refuses nothing."""
    if not isinstance(runtime, dict) or "python" not in runtime:
        return None
    try:
        if overlap(versions := as_range(str(runtime["python"])), WORKER_PYTHONS):
            return versions or None
        problem = "exports need Python 3.11 or later. Allow one of those."
    except ValueError as error:
        problem = str(error)
    findings.warn("runtime.python", f"ignored: {problem}")
    return None
