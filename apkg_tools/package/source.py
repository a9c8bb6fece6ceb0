"""Checks a folder as the source of a package, and works out what would be packed."""

import io
import os
import stat
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from apkg_tools.code_check import check_code
from apkg_tools.layout import ENVIRONMENT_FILE, is_inside
from apkg_tools.package.contents import ArchiveLimits, split_path
from apkg_tools.package.ignore import source_files
from apkg_tools.package.outside import outside_files
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.requirements import RequirementFiles
from apkg_tools.project.carried import LAYOUT_FILE, find_parts, layout_record
from apkg_tools.project.folder import Project
from apkg_tools.reader import Draft, Loaded


@dataclass(frozen=True)
class SourceFile:
    name: str
    size: int = 0
    executable: bool = False
    link: str | None = None
    origin: Path | bytes | None = None  # for one that is not in the folder: its path, or content


@dataclass(frozen=True)
class Source(Loaded):
    folder: Path
    files: list[SourceFile]
    top_folder: str  # NAME-VERSION, the one folder in the archive

    def open(self, file: SourceFile) -> io.BufferedIOBase:
        if isinstance(file.origin, bytes):
            return io.BytesIO(file.origin)
        return (file.origin or self.folder / file.name).open("rb")


def check_source(folder: Path, leave_out: Collection[Path] = ()) -> Source:
    """Lists the files to pack. Raises for all that would stop a deploy, except near misses."""
    is_unpacked = (folder / LAYOUT_FILE).exists()  # It has all its parts already.
    draft = Draft(folder, with_dotenv=False, top=folder if is_unpacked else Path(os.sep))
    needed = [*draft.needed_paths, *check_code(draft)]
    root = folder.resolve()
    left_out = {path.resolve() for path in leave_out}
    paths = [
        path
        for path in source_files(folder, bool(draft.values.get("setup")))
        if root / path not in left_out
    ]
    packed = {*paths, *(parent for path in paths for parent in path.parents)}

    for name in needed:
        if not _is_packed(root, Path(name), packed):
            draft.findings.about(name).error(
                "",
                "the agent needs this, but it is empty or an ignore rule leaves it out. "
                f"Remove the rule, or add `!{_outermost_unpacked(name, packed)}` to .apkgignore.",
            )
    files = [_describe(root, path, packed, draft) for path in paths]
    if draft.values["project"] and not is_unpacked:
        files += _project_files(draft, packed)
    if (folder / ENVIRONMENT_FILE).is_file():
        fix = "Put defaults under `environment`, and name secrets under `secrets`."
        draft.findings.about(ENVIRONMENT_FILE).warn("", f"never packed. {fix}")

    loaded = draft.finish()
    top_folder = f"{loaded.manifest.name}-{loaded.manifest.version}"
    for file in files:
        split_path(f"{top_folder}/{file.name}")
    ArchiveLimits().check_unpacked(sum(file.size for file in files), len(files))
    return Source(loaded.manifest, loaded.warnings, loaded.near_misses, folder, files, top_folder)


def packed_paths(folder: Path) -> list[Path]:
    """The full path of each file that a build would pack, for those who watch or guard them."""
    root = folder.resolve()
    inside = [root / name for name in source_files(folder)]
    findings = Findings("")  # The build reports these.
    project = Project(folder, findings, Path(os.sep))
    parts = find_parts(project, RequirementFiles(folder, findings))
    return [*inside, *outside_files(project, parts)[0].values()]


def _project_files(draft: Draft, packed: set[Path]) -> list[SourceFile]:
    """Checks that the project's parts in the folder are packed, and lists those outside it."""
    project = draft.project
    parts = find_parts(project, draft.listed)
    for path in sorted(parts.files):
        name = Path(os.path.relpath(path, project.folder))
        if path.is_relative_to(project.folder) and not _is_packed(project.folder, name, packed):
            fix = f"Add `!{_outermost_unpacked(str(name), packed)}` to .apkgignore."
            project.about(path).warn("", f"an ignore rule leaves it out of the package. {fix}")
    outside, place = outside_files(project, parts)
    files = [
        SourceFile(name, path.stat().st_size, bool(path.stat().st_mode & stat.S_IXUSR), None, path)
        for name, path in outside.items()
    ]
    return [*files, SourceFile(LAYOUT_FILE, origin=layout_record(place))] if files else []


def _is_packed(root: Path, path: Path, packed: set[Path]) -> bool:
    """Whether the path is packed, itself or by way of a link to a folder."""
    if path in packed:
        return True
    by_link = any(parent in packed and (root / parent).is_symlink() for parent in path.parents)
    return by_link and _real_path(root, path) in packed


def _real_path(root: Path, path: Path) -> Path:
    return Path(os.path.relpath(os.path.realpath(root / path), root))


def _outermost_unpacked(name: str, packed: set[Path]) -> str:
    """The path to un-ignore. As in git, `!file` has no effect while its folder is ignored."""
    path = Path(name)
    return next((p for p in reversed(path.parents[:-1]) if p not in packed), path).as_posix()


def _describe(root: Path, path: Path, packed: set[Path], draft: Draft) -> SourceFile:
    name, status = path.as_posix(), (root / path).lstat()
    if not stat.S_ISLNK(status.st_mode):
        return SourceFile(name, status.st_size, bool(status.st_mode & stat.S_IXUSR))
    target = _real_path(root, path)
    if target not in packed or not os.path.exists(root / path):
        where = "is not packed" if is_inside(root, path) else "is outside the folder"
        draft.findings.about(name).error(
            "",
            f"a link to {os.readlink(root / path)!r}, which {where}. "
            "Replace it with a copy, or list it in .apkgignore.",
        )
    # Made relative and direct, so that it holds wherever the package is unpacked.
    return SourceFile(name, link=os.path.relpath(root / target, (root / path).parent))
