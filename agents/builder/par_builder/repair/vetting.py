"""The checks that a fix must pass before it is run."""

import hashlib
import json
from collections.abc import Mapping

from apkg_tools.errors import PackageError
from apkg_tools.project.build_files import is_used_in_a_build
from par_builder.files import text_of
from par_builder.repair.judge import fingerprint, python_rejection_reason
from par_builder.repair.records import Case
from par_builder.repair.view import editable_files
from par_builder.settings import forbidden_apis
from par_builder.workflow_checks import check_workflow_project, read_project
from par_worker import Context

_NOT_APPROVED = (
    "It changes the manifest, the dependencies or a build, and nobody can approve that. "
    "That needs a terminal or --allow-access; in a direct call, `may_change_access`."
)


def version_key(case: Case, changes: Mapping[str, str]) -> str:
    """Equal for two sets of changes to the case that differ only in comments and layout."""
    meanings = {
        name: meaning
        for name, text in changes.items()
        if (meaning := _meaning(name, text)) != _meaning(name, text_of(case.project, name))
    }
    return hashlib.sha256(json.dumps(meanings, sort_keys=True).encode()).hexdigest()


def _meaning(name: str, text: str) -> str:
    return fingerprint(text) if name.endswith(".py") else text.strip()


async def rejection_reason(ctx: Context, case: Case, files: Mapping[str, str]) -> str | None:
    """Why these new texts are not worth running; None if they are."""
    if barred := sorted(files.keys() - editable_files(case)):
        return f"{barred[0]} is data, or is not one of the agent's text files."
    if version_key(case, files) == version_key(case, {}):
        return "It changes nothing."
    forbidden = forbidden_apis(ctx, case.has_hosts)
    for name in (name for name in files if name.endswith(".py")):
        before = text_of(case.project, name)
        if reason := python_rejection_reason(name, before, files[name], forbidden):
            return reason
    if case.only_file:  # A lone function has no manifest.
        return None
    project = {**case.project, **files}
    is_code = all(name.endswith(".py") for name in files)
    if not is_code and (problems := await check_workflow_project(ctx, project)):
        return f"It fails a check: {' '.join(problems)}"
    try:
        old = read_project(case.project)[0]
        new = old if is_code else read_project(project)[0]
    except PackageError as error:
        return f"It fails a check: {error}"
    if old.name != new.name:
        return "It renames the agent."
    needs_approval = old != new or any(is_used_in_a_build(name, new) for name in files)
    return _NOT_APPROVED if needs_approval and not case.may_change_access else None
