"""The checks that a fix must pass before it is run."""

import hashlib
import json
from collections.abc import Mapping

from apkg_tools.errors import PackageError
from par_builder.files import text_of
from par_builder.repair.judge import fingerprint, python_rejection_reason
from par_builder.repair.records import Case
from par_builder.repair.view import editable_files
from par_builder.settings import forbidden_apis
from par_builder.workflow_checks import check_workflow_project, read_project
from par_worker import Context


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
    if all(name.endswith(".py") for name in files):
        return None
    project = {**case.project, **files}
    if problems := await check_workflow_project(ctx, project):
        return f"It fails a check: {' '.join(problems)}"
    try:
        old, new = (read_project(each)[0] for each in (case.project, project))
    except PackageError as error:
        return f"It fails a check: {error}"
    return "It renames the agent." if old.name != new.name else None
