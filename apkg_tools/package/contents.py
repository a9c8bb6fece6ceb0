"""Decides what an archive would unpack to, and refuses it before anything is written."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from apkg_tools.errors import PackageError, PackageTooLarge
from apkg_tools.layout import MANIFEST_FILE
from apkg_tools.package.members import Member
from apkg_tools.parsing.text_files import TEXT_FILE_LIMIT, too_large
from apkg_tools.parsing.units import format_size

Parts = tuple[str, ...]

_LONGEST_PATH, _LONGEST_NAME, _DEEPEST_PATH = 1024, 255, 64
_MOST_LINK_STEPS = 256
_ENTRIES_PER_FILE = 4  # leaves room for folders, and for the `._` file macOS adds to each
_SHRINK = "Leave out what the agent doesn't need, in .apkgignore."
_REBUILD = "Build the package with `apkg build DIR`."


@dataclass(frozen=True)
class ArchiveLimits:
    packed: int = 512 * 2**20
    unpacked: int = 2 * 2**30
    files: int = 100_000
    manifest: int = TEXT_FILE_LIMIT

    def check_packed(self, size: int) -> None:
        if size > self.packed:
            limit = format_size(self.packed)
            raise PackageTooLarge(f"The package is larger than the limit of {limit}. {_SHRINK}")

    def check_unpacked(self, size: int, files: int) -> None:
        if size > self.unpacked:
            limit = format_size(self.unpacked)
            raise PackageTooLarge(f"The package unpacks to more than {limit}, the limit. {_SHRINK}")
        if files > self.files:
            raise PackageTooLarge(
                f"The package holds more than {self.files:,} files, the limit. {_SHRINK}"
            )


@dataclass(frozen=True)
class Contents:
    """What an archive unpacks to. Paths are relative to the folder that holds agent.yaml."""

    folders: list[Parts]  # parents first
    members: dict[Parts, Member]  # files and links, in the archive's order


def plan_contents(listing: Iterable[Member], limits: ArchiveLimits) -> Contents:
    folders, members = _collect(listing, limits)
    for parts in members.keys() & folders:
        raise _refuse(members[parts].name, f"is both a {members[parts].kind} and a folder")
    root = _find_root(members)
    members = {parts[len(root) :]: member for parts, member in members.items()}
    inner = [parts[len(root) :] for parts in folders if parts[: len(root)] == root != parts]
    if members[(MANIFEST_FILE,)].size > limits.manifest:
        raise too_large(MANIFEST_FILE, limits.manifest)
    links = {parts: member.target for parts, member in members.items() if member.kind == "link"}
    for parts in links:
        _check_link(parts, links)
    return Contents(sorted(inner), members)


def split_path(name: str) -> Parts:
    """The components of a member's path; PackageError unless it is safe to create."""
    parts = tuple(part for part in name.split("/") if part not in ("", "."))
    if name.startswith("/") or re.match(r"[A-Za-z]:/", name):
        raise _refuse(name, "has an absolute path")
    if ".." in parts:
        raise _refuse(name, "has a path that leaves the package")
    too_long = len(os.fsencode(name)) > _LONGEST_PATH or len(parts) > _DEEPEST_PATH
    if too_long or "\0" in name or any(len(os.fsencode(part)) > _LONGEST_NAME for part in parts):
        raise _refuse(name, "has a path that is too long or not valid", "Rename it.")
    return parts


def _collect(
    listing: Iterable[Member], limits: ArchiveLimits
) -> tuple[set[Parts], dict[Parts, Member]]:
    folders: set[Parts] = set()
    members: dict[Parts, Member] = {}
    size = 0
    for entries, member in enumerate(listing, 1):
        parts = split_path(member.name)
        if member.kind == "device":
            raise _refuse(member.name, "is a device or a pipe, not a file")
        if parts and not _is_macos_metadata(parts):
            depth = len(parts) if member.kind == "folder" else len(parts) - 1
            folders.update(parts[: end + 1] for end in range(depth))
            if member.kind == "hard link":
                member = _as_copy(member, members)
            if member.kind != "folder":
                # GNU tar stores a file named twice on its command line as a hard link to itself.
                first = members.setdefault(parts, member)
                if first.open is not member.open:
                    raise _refuse(member.name, "appears twice")
        size += member.size
        limits.check_unpacked(size, max(len(members), len(folders), entries // _ENTRIES_PER_FILE))
    return folders, members


def _is_macos_metadata(parts: Parts) -> bool:
    return "__MACOSX" in parts or parts[-1].startswith("._") or parts[-1] == ".DS_Store"


def _as_copy(link: Member, members: dict[Parts, Member]) -> Member:
    """A hard link becomes a second file with the same `open`."""
    leaves = link.target.startswith("/") or ".." in link.target.split("/")
    original = None if leaves else members.get(split_path(link.target))
    if original is None or original.kind != "file":
        raise _refuse(link.name, f"is a hard link to {link.target!r}, not a file of the package")
    return replace(original, name=link.name)


def _find_root(members: dict[Parts, Member]) -> Parts:
    manifests = [parts for parts in members if parts[-1] == MANIFEST_FILE]
    if not manifests:
        misnamed = any(parts[-1].lower() in ("agent.yml", MANIFEST_FILE) for parts in members)
        fix = f"Name the manifest exactly {MANIFEST_FILE}." if misnamed else _REBUILD
        raise PackageError(f"The package has no {MANIFEST_FILE}. {fix}")
    root = min(manifests, key=len)[:-1]
    for parts, member in members.items():
        if parts[: len(root)] != root:
            problem = f"is outside {'/'.join(root)!r}, the folder that holds {MANIFEST_FILE}"
            raise _refuse(member.name, problem, "Pack one agent's folder and nothing else.")
    return root


def _check_link(link: Parts, links: dict[Parts, str]) -> None:
    """Refuses a link that leaves the package. Other links are followed, as they affect `..`."""
    name, target = "/".join(link), links[link]
    if not target or "\0" in target or len(os.fsencode(target)) > _LONGEST_PATH:
        raise _refuse(name, "is a link with no valid target")
    position, ahead = link[:-1], [link[-1]]
    for _ in range(_MOST_LINK_STEPS):
        if not ahead:
            return
        step = ahead.pop()
        next_target = links.get((*position, step))
        if (step == ".." and not position) or (next_target or "").startswith("/"):
            problem = f"is a link to {target!r}, which leaves the package"
            raise _refuse(name, problem, "Pack a copy of its target, or leave it out.")
        if next_target is not None:
            ahead += reversed(next_target[:_LONGEST_PATH].split("/"))
        elif step == "..":
            position = position[:-1]
        elif step not in ("", "."):
            position = (*position, step)
    raise _refuse(name, "is a link in a loop or a very long chain", "Point it at a file.")


def _refuse(name: str, problem: str, fix: str = _REBUILD) -> PackageError:
    return PackageError(f"The package's {name[:200]!r} {problem}. {fix}")
