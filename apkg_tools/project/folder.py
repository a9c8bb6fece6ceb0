"""Finds a project's files as uv does: in the agent's folder, or in the workspace above it."""

import os
from pathlib import Path

from packaging.utils import canonicalize_name

from apkg_tools.layout import PYLOCK_FILE, PYPROJECT_FILE, PYTHON_VERSION_FILE, UV_LOCK_FILE
from apkg_tools.parsing.findings import Findings
from apkg_tools.project.pyproject import Pyproject, Workspace
from apkg_tools.project.toml import read_toml


class Project:
    """Nothing outside `top` is read. It is the root folder only for an author's own files."""

    def __init__(self, folder: Path, findings: Findings, top: Path) -> None:
        self.folder = folder.resolve()
        self.top = top.resolve()
        self._findings = findings
        self._pyprojects: dict[Path, Pyproject] = {}
        self.own = self.pyproject(self.folder)
        self.root = self.workspace_root(self.folder)
        locks = (self.root / UV_LOCK_FILE, self.folder / PYLOCK_FILE)
        self.lock = next(filter(self.has_file, locks), None)
        upward = [f for f in (self.folder, *self.folder.parents) if f.is_relative_to(self.root)]
        version_files = (folder / PYTHON_VERSION_FILE for folder in upward)
        self.version_file = next(filter(self.has_file, version_files), None)

    def about(self, path: Path) -> Findings:
        return self._findings.about(os.path.relpath(path, self.folder))

    def has_file(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.top) and os.path.isfile(path)

    def pyproject(self, folder: Path) -> Pyproject:
        """That folder's pyproject.toml. An empty one if it has none, or one with errors."""
        if folder not in self._pyprojects:
            path = folder / PYPROJECT_FILE
            found = read_toml(path, Pyproject, self.about(path)) if self.has_file(path) else None
            self._pyprojects[folder] = found or Pyproject()
        return self._pyprojects[folder]

    def locate(self, base: Path, given: str) -> Path | None:
        """The local project or archive at a relative path, if there is one within reach."""
        if os.path.isabs(given) or "\0" in given:
            return None
        path = Path(os.path.normpath(base / given.replace("\\", "/")))
        if path.name.endswith((".whl", ".tar.gz", ".zip")) and self.has_file(path):
            return path
        is_project = self.has_file(path / PYPROJECT_FILE) or self.has_file(path / "setup.py")
        return path if is_project else None

    def workspace_root(self, folder: Path) -> Path:
        """The root of the workspace that has this folder as a member, or else the folder."""
        own = self.pyproject(folder)
        if own.project is None or own.tool.uv.workspace:
            return folder
        for above in folder.parents:
            outer = self.pyproject(above)
            if outer.tool.uv.workspace:
                members = self._member_folders(above, outer.tool.uv.workspace)
                return above if folder in members else folder
            if outer.project:
                break
        return folder

    def members(self, root: Path) -> dict[str, Path]:
        """The folders of a workspace's projects, by name."""
        workspace = self.pyproject(root).tool.uv.workspace or Workspace()
        return {
            canonicalize_name(metadata.name): folder
            for folder in (root, *sorted(self._member_folders(root, workspace)))
            if (metadata := self.pyproject(folder).project)
        }

    def _member_folders(self, root: Path, workspace: Workspace) -> set[Path]:
        def matching(patterns: list[str]) -> set[Path]:
            files = (os.path.normpath(f"./{pattern}/{PYPROJECT_FILE}") for pattern in patterns)
            # A search that left `top`, or had several `**`, could take any time.
            near = [f for f in files if Path(os.path.normpath(root / f)).is_relative_to(self.top)]
            try:
                if any(file.count("**") > 1 for file in near):
                    raise ValueError("a pattern has more than one **")
                found = [Path(os.path.normpath(p)) for file in near for p in root.glob(file)]
            except ValueError as error:
                findings = self.about(root / PYPROJECT_FILE)
                findings.error("tool.uv.workspace", f"{error}. Write it like packages/*.")
                return set()
            return {path.parent for path in found if self.has_file(path)}

        return matching(workspace.members) - matching(workspace.exclude)
