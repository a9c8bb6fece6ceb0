"""`apkg adopt`: writes the manifest of a project that was not made for PAR."""

import os
import re
from pathlib import Path

from apkg_tools.adopt import choice, node
from apkg_tools.adopt.project import Project, pick
from apkg_tools.adopt.proposal import Proposal
from apkg_tools.errors import PackageError
from apkg_tools.layout import ENVIRONMENT_FILE, MANIFEST_FILE
from apkg_tools.local_supervisor import supervisor_url
from apkg_tools.manifest.environment import read_dotenv
from apkg_tools.package.ignore import source_files
from apkg_tools.package.scaffold import agent_name
from apkg_tools.parsing.findings import Findings

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_VERSION = re.compile(r"[0-9][0-9A-Za-z.+-]{0,40}")
_CONTROL = re.compile("[\\x00-\\x1f\\x7f-\\x9f\\ud800-\\udfff]")
_LOCKS = ("uv.lock", "pylock.toml", "pyproject.toml", "requirements.txt")
_FOREIGN_LOCKS = ("poetry.lock", "Pipfile.lock", "pdm.lock")
# Libraries that take their server's address from the variables that `model: gateway` sets.
_MODEL_SDKS = ("openai", "anthropic", "openai-agents", "langchain-openai", "langchain-anthropic")
_LONGEST_DESCRIPTION = 300


def adopt(folder: Path, entry: str | None = None) -> Proposal:
    """Write the folder's agent.yaml. No file that exists is changed."""
    if not folder.is_dir():
        raise PackageError(f"{folder} is not a folder. Give the project's folder.")
    for name in os.listdir(folder):
        if name.lower() in (MANIFEST_FILE, "agent.yml"):
            raise PackageError(f"{folder} has {name} already. Edit it, or delete it to start over.")
    project, proposal = Project(folder), Proposal()
    choice.propose(project, entry, proposal)
    proposal.keys = _identity(project) | proposal.keys
    if "setup" not in proposal.keys:
        _note_python_files(project, proposal)
    _note_variables(project, proposal)
    if sdk := next(filter(project.declares, _MODEL_SDKS), None):
        proposal.notes.append(
            f"It uses {sdk}. Add `model: gateway` to {MANIFEST_FILE}, and it reaches the "
            "supervisor's model, metered and with no key of its own."
        )
    proposal.notes.append(
        "It starts in the package's folder, which is read-only. It can write in $WORKSPACE_PATH "
        "and $TMPDIR."
    )
    proposal.first_call = _filled_in(proposal.first_call, proposal.keys["name"])
    try:
        _create(folder / MANIFEST_FILE, proposal.as_yaml())
        _leave_out_node_modules(folder, proposal)
    except OSError as error:
        raise PackageError(f"{error.filename}: can't be written: {error.strerror}.") from None
    return proposal


def _filled_in(command: str, name: str) -> str:
    url = supervisor_url()
    own_url = re.sub(r"//(127\.0\.0\.1|localhost|\[::1\])(?=:|$)", f"//{name}.localhost", url)
    own_url = own_url if own_url != url else f"{url}/agents/{name}"
    return command.replace("{name}", name).replace("{url}", url).replace("{own_url}", own_url)


def _create(path: Path, text: str) -> None:
    with path.open("x", encoding="utf-8") as file:
        file.write(text)


def _identity(project: Project) -> dict[str, str]:
    about = pick(project.pyproject, "project", dict) or project.json(node.FILE)
    name = pick(about, "name", str).rpartition("/")[2] or project.folder.resolve().name
    version = pick(about, "version", str)
    keys = {
        "name": agent_name(name),
        "version": version if _VERSION.fullmatch(version) else "0.1.0",
    }
    description = " ".join(_CONTROL.sub(" ", pick(about, "description", str)).split())
    return keys | ({"description": description[:_LONGEST_DESCRIPTION]} if description else {})


def _note_python_files(project: Project, proposal: Proposal) -> None:
    if source := next((name for name in _LOCKS if name in project.files), None):
        proposal.found.append(f"Its dependencies are in {source}.")
    if ".python-version" in project.files:
        proposal.found.append(".python-version chooses its Python.")
    for name in (*_LOCKS, ".python-version"):
        if name not in project.files and (project.folder / name).is_file():
            proposal.notes.append(f"{name} is ignored. To pack it, add !{name} to .apkgignore.")
    if source not in _LOCKS[:2] and (locks := project.files.intersection(_FOREIGN_LOCKS)):
        proposal.notes.append(f"PAR doesn't read {min(locks)}. Export it as requirements.txt.")


def _note_variables(project: Project, proposal: Proposal) -> None:
    """Only names are taken from `.env`, since any of its values may be private."""
    variables = read_dotenv(project.folder, Findings(ENVIRONMENT_FILE))
    names = [name for name, value in variables.items() if value]
    if secrets := [name for name in names if _SECRET_NAME.search(name)]:
        proposal.keys["secrets"] = secrets
        proposal.guessed.append(f"It needs {', '.join(secrets)} of .env, as secrets.")
    if others := [name for name in names if name not in secrets]:
        proposal.notes.append(
            f".env is never packed. Put {', '.join(others)} under `environment` or `secrets`."
        )
    if re.search(r"^[^#;\n]*_(auth|password)\w* *= *[^$\s]", project.text(".npmrc"), re.MULTILINE):
        proposal.notes.append(".npmrc holds a credential, and would be packed. Ignore that file.")


def _leave_out_node_modules(folder: Path, proposal: Proposal) -> None:
    """With a `setup` they are left out anyway."""
    if "setup" in proposal.keys or all("node_modules" not in p.parts for p in source_files(folder)):
        return
    if os.path.lexists(folder / ".apkgignore"):
        proposal.notes.append("node_modules would be packed. Add it to .apkgignore.")
    else:
        _create(folder / ".apkgignore", "node_modules/\n")
        proposal.notes.append("A new .apkgignore leaves node_modules out of the package.")
