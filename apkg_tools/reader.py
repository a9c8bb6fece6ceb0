"""Reads a package's folder into a Manifest."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from apkg_tools.errors import PackageError
from apkg_tools.layout import MANIFEST_FILE, is_file_inside, is_inside
from apkg_tools.manifest import Manifest, pixell
from apkg_tools.manifest.environment import read_dotenv, usable_variables
from apkg_tools.manifest.keys import MANIFEST
from apkg_tools.manifest.near_misses import find_near_misses
from apkg_tools.manifest.rules import check_rules
from apkg_tools.manifest.surfaces import Values, normalise_surfaces
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.requirements import RequirementFiles
from apkg_tools.parsing.text_files import read_text
from apkg_tools.parsing.yaml_tree import parse_yaml
from apkg_tools.project.declared import merge_project
from apkg_tools.project.folder import Project


@dataclass(frozen=True)
class Loaded:
    manifest: Manifest
    warnings: list[str]
    near_misses: list[str]
    """Misspelt restrictions. Pass them to `refuse_near_misses` before accepting a new package."""


def read_manifest(folder: Path) -> Loaded:
    """The manifest, with requirements.txt and .env merged in. PackageError lists every error."""
    return Draft(folder).finish()


class Draft:
    """A manifest that is being checked. More checks may add to `findings` before `finish`."""

    def __init__(self, folder: Path, with_dotenv: bool = True, top: Path | None = None) -> None:
        """The project's files may lie anywhere under `top`: by default, only in the folder."""
        self.folder = folder
        self.findings = Findings(MANIFEST_FILE)
        self.values = self._read_keys()
        self.references = normalise_surfaces(self.values, self.findings)
        self._choose_version()
        check_rules(self.values, self.findings)
        pixell.warn_about_unserved_parts(self.values, self.findings)
        self._of_project = replace(self.findings, errors=[])
        self.project = Project(folder, self._of_project, top or folder)
        self.listed = RequirementFiles(folder, self.findings)
        by_pixell = pixell.made_by_pixell(folder)
        self.python = merge_project(
            self.project, self.listed, self.values, self._of_project, by_pixell
        )
        self.needed_paths = [MANIFEST_FILE, *self._check_paths(), *self.listed.files]
        own = usable_variables(self.values.get("environment", {}), "environment.", self.findings)
        defaults = read_dotenv(folder, self.findings) if with_dotenv else {}
        self.values["environment"] = defaults | own

    def finish(self) -> Loaded:
        is_optional = self.values.get("project_optional")
        (self.findings.warnings if is_optional else self.findings.errors).extend(
            self._of_project.errors
        )
        self.findings.raise_errors()
        manifest = Manifest.model_validate(self.values)
        return Loaded(manifest, self.findings.warnings, find_near_misses(self.findings))

    def _read_keys(self) -> Values:
        path = self.folder / MANIFEST_FILE
        if not os.path.isfile(path):
            raise PackageError(_why_no_manifest(self.folder))
        document = parse_yaml(read_text(path, self.findings), self.findings)
        if document and pixell.made_by_pixell(self.folder):
            pixell.normalise_name(document, self.findings)
        self.findings.lines[""] = document.line if document else 1
        values = MANIFEST.read(document, "", self.findings) if document else None
        if values is None:
            raise PackageError("\n".join(self.findings.errors))
        return values

    def _choose_version(self) -> None:
        version = self.values.get("metadata", {}).get("version") or self.values.get("version")
        self.values["version"] = version
        if not version and not self.findings.failed("version", "metadata.version"):
            self.findings.error("version", "missing. Add `version: 1.0.0`.")

    def _check_paths(self) -> list[str]:
        ui, workflow = self.values["ui"], self.values.get("workflow")
        found = []
        if ui and os.path.isdir(self.folder / ui) and is_inside(self.folder, ui):
            found.append(ui)
        elif ui and not self.values.get("setup"):  # which may build it
            self.findings.error("ui.path", f"the package has no folder {ui!r}. Create it.")
        if workflow and is_file_inside(self.folder, workflow):
            found.append(workflow)
            self._check_workflow(workflow)
        elif workflow:
            self.findings.error("workflow", f"the package has no file {workflow!r}. Create it.")
        return found

    def _check_workflow(self, file: str) -> None:
        # Imported here, so that Jinja2 loads only for a package that has a workflow.
        from apkg_tools.workflow_format.needs import check_needs
        from apkg_tools.workflow_format.reader import check_workflow

        own = self.findings.about(file)
        if workflow := check_workflow(read_text(self.folder / file, own), own):
            check_needs(workflow, self.values, self.findings, own)


def _why_no_manifest(folder: Path) -> str:
    if not os.path.isdir(folder):
        return f"{folder} is not a folder. Give the folder that holds {MANIFEST_FILE}."
    for path in folder.iterdir():
        if path.name.lower() in ("agent.yaml", "agent.yml", "agent.yaml.txt") and path.is_file():
            return f"{folder} has no {MANIFEST_FILE}. Rename {path.name} to {MANIFEST_FILE}."
    return (
        f"{folder} has no {MANIFEST_FILE}. Give an agent's folder; `apkg init DIR` makes one, and "
        "`apkg adopt DIR` makes one of a project."
    )
