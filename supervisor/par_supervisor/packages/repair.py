"""Repairs a stored package from a fresh copy of it."""

import os
import stat
from pathlib import Path

from apkg_tools.package.archive import file_digest
from par_supervisor.core.data_folder import remove_tree


def repair_tree(stored: Path, fresh: Path) -> bool:
    """Move into `stored` each entry of `fresh` that is missing or different. True if any was.

    Entries are replaced one by one because running workers may read only the very folder that
    they started with. What `fresh` lacks, such as bytecode, stays.
    """
    repaired = False
    for source in list(fresh.iterdir()):
        target = stored / source.name
        if _is_folder(source) and _is_folder(target):
            repaired |= repair_tree(target, source)
        elif not _same(source, target):
            if _is_folder(target):
                remove_tree(target)
            elif _is_folder(source):
                target.unlink(missing_ok=True)
            source.replace(target)
            repaired = True
    return repaired


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _same(source: Path, target: Path) -> bool:
    if not os.path.lexists(target):
        return False
    wanted, found = source.lstat(), target.lstat()
    if (wanted.st_mode, wanted.st_size) != (found.st_mode, found.st_size):
        return False
    if stat.S_ISLNK(wanted.st_mode):
        return source.readlink() == target.readlink()
    return file_digest(source) == file_digest(target)
