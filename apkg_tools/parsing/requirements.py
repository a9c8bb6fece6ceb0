"""An agent's dependencies. Only checked PEP 508 lines get as far as the installer.

`packaging` is imported where it is used: it loads slowly, and every worker imports this module.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from apkg_tools.layout import PYPROJECT_FILE, REQUIREMENTS_FILE, is_file_inside
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.nodes import Node
from apkg_tools.parsing.shapes import ListOf, Scalar
from apkg_tools.parsing.text_files import LOCK_LIMIT, read_text

_MOST_FILES = 32
_MOST_REQUIREMENTS = 2000
_LONGEST_REQUIREMENT = 2000
_REMOTE_URL = re.compile(r"(https?|git\+(https?|ssh))://", re.IGNORECASE)
_LOCAL_PATH = re.compile(r"[./~\\]|[a-z]:[/\\]|file:|[\w.-]+[/\\]", re.IGNORECASE)
_ARCHIVE_NAME = re.compile(r".*\.(whl|zip|tar|tgz|tbz|txz|tlz|tar\.\w+)", re.IGNORECASE)
_OPTION = re.compile(r"(--[\w-]*|-\w?)[\s=]*(.*)")
_HASH = re.compile(r"(?<=\s)--hash[= ]\s*(\S+)")
_PATH_LINE = re.compile(
    r"(?P<path>[^/~:@;\[\0][^:@;\[\0]{0,999}?)(\[(?P<extras>[^\]]*)\])? ?(; ?(?P<marker>.+))?"
)
_BARE = (".", ".whl", ".tar.gz", ".zip")  # how a path with no slash ends
_TOO_MANY = f"more than {_MOST_REQUIREMENTS} requirements. List only what the agent imports."
_USE_RELATIVE = "Give the relative path of a project, in requirements.txt or [tool.uv.sources]."


def check_requirement(text: str) -> str:
    """The requirement, tidied; ValueError unless it names something to download."""
    from packaging.requirements import InvalidRequirement, Requirement

    text = " ".join(text.split())
    if _LOCAL_PATH.match(text):
        raise ValueError(f"{text!r} is a local path. {_USE_RELATIVE}")
    if text.startswith("-"):
        raise ValueError(f"{text.split()[0]!r} is an installer option. List only packages.")
    if _REMOTE_URL.match(text):
        raise ValueError("a URL needs its package's name in front. Write NAME @ URL.")
    invalid = ValueError(f"{text!r} is not a requirement. Write it like regex or regex>=2024.1.")
    if len(text) > _LONGEST_REQUIREMENT or not text.isprintable():
        raise invalid
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError, SyntaxError) as error:
        raise invalid from error
    # An installer treats a name such as x.whl as a local path.
    if _ARCHIVE_NAME.fullmatch(requirement.name) or (
        requirement.url and not _REMOTE_URL.match(requirement.url)
    ):
        raise ValueError(f"{text!r} is a local path. {_USE_RELATIVE}")
    if "${" in text:  # the installer would fill it from the supervisor's own environment
        raise ValueError("variables are not filled in dependencies. Write the value itself.")
    return text


def check_hash(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_]{1,20}:[0-9a-f]{1,256}", text.lower()):
        raise ValueError(f"{text!r} is not a hash. Write it like sha256:9f86d0.")
    return text.lower()


@lru_cache(_MOST_REQUIREMENTS)
def requirement_name(requirement: str) -> str:
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    return canonicalize_name(Requirement(requirement).name)


def without_repeats(requirements: Iterable[str]) -> list[str]:
    from packaging.requirements import Requirement

    first: dict[Requirement, str] = {}
    for text in requirements:
        first.setdefault(Requirement(text), text)
    return list(first.values())


class _RequirementList(ListOf):
    def read(self, node: Node, key: str, findings: Findings) -> list[str] | None:
        listed = _split(node.value) if isinstance(node.value, str) else node.value
        if len(listed) > _MOST_REQUIREMENTS:
            findings.error(key, _TOO_MANY)
            return None
        if not isinstance(node.value, list):
            return super().read(node, key, findings)
        # YAML splits `[regex>=1,<2]` at the comma; no requirement starts with an operator.
        items: list[Node] = []
        for item in node.value:
            before = items[-1].value if items else None
            if isinstance(before, str) and re.match(r"[<>=!~]", str(item.value)):
                items[-1] = Node(f"{before},{item.value}", items[-1].line)
            else:
                items.append(item)
        return super().read(Node(items, node.line), key, findings)


def _split(text: str) -> list[str]:
    """Splits at commas between packages, not those in `a>=1,<2` or `a[b,c]`."""
    parts = re.split(r"\n|,(?!\s*[<>=!~]|[\w\s,.-]{0,200}\])", text)
    return [part for part in parts if part.strip()]


DEPENDENCIES = _RequirementList(
    Scalar(check_requirement, {"type": "string"}), "[regex>=2024.1]", _split
)


class LocalPath(NamedTuple):
    """A line that names a local project or wheel, such as `-e ../lib[fast]`."""

    path: str
    extras: list[str]
    marker: str | None
    editable: bool


class RequirementFiles:
    """A folder's requirements.txt, with the files it includes."""

    def __init__(
        self,
        folder: Path,
        findings: Findings,
        exported: bool = False,
        names: Iterable[str] = (REQUIREMENTS_FILE,),
    ) -> None:
        """If `exported`, uv wrote it from a lock, and its paths are relative to that."""
        self.requirements: list[str] = []
        self.constraints: list[str] = []
        self.hashes: dict[str, list[str]] = {}  # by requirement or constraint
        self.paths: list[LocalPath] = []
        self.files: list[str] = []
        self._folder = folder
        self._exported = exported
        self._lines = 0
        for name in names:
            if (folder / name).is_file() and name not in self.files:
                self._read(name, findings if exported else findings.about(name), self.requirements)

    def _read(self, name: str, findings: Findings, into: list[str]) -> None:
        self.files.append(name)
        for number, line in _logical_lines(read_text(self._folder / name, findings, LOCK_LIMIT)):
            self._lines += 1
            if self._lines > _MOST_REQUIREMENTS:
                findings.error("", _TOO_MANY, number)
                return
            if option := _OPTION.fullmatch(line):
                self._option(option[1], option[2].strip("\"'"), findings, number, into)
                continue
            hashes, line = _HASH.findall(line), _HASH.sub("", line).strip()
            if self._add_path(line, editable=False):
                continue
            if re.fullmatch(r"\./?(\[.*\])?", line):
                findings.warn(line, f"ignored: the folder has no {PYPROJECT_FILE}.", number)
                continue
            try:
                into.append(check_requirement(line))
                if hashes:
                    self.hashes.setdefault(into[-1], []).extend(map(check_hash, hashes))
            except ValueError as error:
                findings.error("", str(error), number)

    def _add_path(self, text: str, editable: bool) -> bool:
        """Whether the text is a relative path. One that leaves the folder is checked later."""
        found = _PATH_LINE.fullmatch(text.replace("\\", "/"))
        if not found or not (editable or "/" in found["path"] or found["path"].endswith(_BARE)):
            return False
        path = posixpath.normpath(found["path"])
        inside = (path, f"{path}/{PYPROJECT_FILE}", f"{path}/setup.py")
        leaves = self._exported or path.partition("/")[0] == ".."
        if not leaves and not any(is_file_inside(self._folder, name) for name in inside):
            return False
        extras = re.findall(r"[\w.-]+", found["extras"] or "")
        self.paths.append(LocalPath(path, extras, found["marker"], editable))
        return True

    def _option(
        self, option: str, value: str, findings: Findings, line: int, into: list[str]
    ) -> None:
        if option in ("-r", "--requirement"):
            self._include("-r", value, findings, line, into)
        elif option in ("-c", "--constraint"):
            self._include("-c", value, findings, line, self.constraints)
        elif option in ("-e", "--editable"):
            if not self._add_path(value, editable=True):
                fix = "Give a local project's relative path, or write NAME @ URL."
                findings.warn(option, f"ignored: this is not a local project. {fix}", line)
        elif option == "-":
            findings.error("", "this is not a YAML list. Remove the leading `-`.", line)
        elif option != "--require-hashes":  # no value is shown, as a URL may hold a password
            reason = "the supervisor's operator chooses the index and the installer's options"
            findings.warn(option, f"ignored: {reason}. Remove the line.", line)

    def _include(
        self, option: str, value: str, findings: Findings, line: int, into: list[str]
    ) -> None:
        beside = posixpath.dirname(findings.file)
        name = posixpath.normpath(posixpath.join(beside, value.replace("\\", "/")))
        if name in self.files:
            return
        if name.startswith(("/", "../")) or not is_file_inside(self._folder, name):
            report = findings.error if option == "-r" else findings.warn
            report(option, f"{value!r} is not a file in the package. Copy it in.", line)
        elif len(self.files) >= _MOST_FILES:
            findings.error(option, f"more than {_MOST_FILES} files are included. Merge some.", line)
        else:
            self._read(name, findings.about(name), into)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines without comments, joined at a final backslash, each with its first line's number."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(parts).strip():
                yield number - len(parts) + 1, joined
            parts = []
