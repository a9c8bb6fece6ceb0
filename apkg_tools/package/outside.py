"""Lists the files that a package takes from outside the agent's folder."""

import os
from pathlib import Path

from apkg_tools.layout import is_inside
from apkg_tools.package.ignore import source_files
from apkg_tools.project.carried import FILES_FOLDER, Parts
from apkg_tools.project.folder import Project


def outside_files(project: Project, parts: Parts) -> tuple[dict[str, Path], Path]:
    """Each one's path by its name in the package, and the place of the agent's folder."""
    paths = set(parts.files)
    for folder in parts.folders:
        if folder.is_relative_to(project.folder):
            continue
        for name in source_files(folder):
            path = folder / name
            if path.is_file() and is_inside(folder, name):
                paths.add(path)
            elif not path.is_relative_to(project.folder):
                problem = "left out: it is a link to a folder, or out of its project"
                project.about(path).warn("", f"{problem}. Replace it with a copy.")
    outside = sorted(path for path in paths if not path.is_relative_to(project.folder))
    top = os.path.commonpath([project.folder, *outside])
    names = {f"{FILES_FOLDER}/{path.relative_to(top).as_posix()}": path for path in outside}
    return names, project.folder.relative_to(top)
