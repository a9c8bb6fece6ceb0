"""Which files of a folder go into its package."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from apkg_tools.errors import PackageError
from apkg_tools.layout import SIGNATURE_FILE, packed_name
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.text_files import read_text

# No ignore rule can include these, so that a rule such as `!src/**` never packs secrets.
_NEVER_PACKED = GitIgnoreSpec.from_lines(
    [
        *(".git", ".hg/", ".svn/"),
        *(".venv", "__pycache__/", "*.pyc", ".tox/", ".nox/", ".hypothesis/"),
        *(".mypy_cache/", ".pytest_cache/", ".ruff_cache/", ".par-workspace/"),
        *(".env", ".env.*", "!.env.example", ".envrc"),
        *("*.apkg", "*.apkg.sha256", SIGNATURE_FILE),
        *(".DS_Store", "._*", "__MACOSX"),
    ]
)
# How every Ed25519 key from `apkg keygen` begins.
_SIGNING_KEY_START = [b"-----BEGIN", b"PRIVATE", b"KEY-----", b"MC4CAQAwBQYDK2Vw"]
# Left out unless .apkgignore brings them back: what servers store as they run, and what a `setup`
# makes again.
_STORED = (".langgraph_api/",)
_INSTALLED = ("node_modules/", ".pnpm-store/", ".next/", ".turbo/")
_IGNORE_FILES = (".apkgignore", ".gitignore")  # where they disagree, the first wins


@dataclass(frozen=True)
class _Rule:
    folder: str
    regex: re.Pattern[str]
    ignores: bool
    folders_only: bool

    def matches(self, name: str) -> bool:
        """Whether the rule matches this entry itself, and not just a folder above it."""
        found = self.regex.search(name.removeprefix(self.folder).removesuffix("/"))
        named = found is not None and found.lastindex is None
        return named and (name.endswith("/") or not self.folders_only)


# For each kind of ignore file, the rules that apply, in order of precedence.
_Rules = dict[str, list[_Rule]]


def source_files(folder: Path, has_setup: bool = False) -> list[Path]:
    """The files and links to pack, relative to the folder and sorted. Links are not followed."""
    defaults = [
        _Rule("", re.compile(rf"(?:^|/){re.escape(name[:-1])}$"), ignores=True, folders_only=True)
        for name in (*_STORED, *(_INSTALLED if has_setup else ()))
    ]
    try:
        names = sorted(_walk(folder, "", {".apkgignore": defaults, ".gitignore": []}))
    except OSError as error:
        raise PackageError(
            f"{error.filename}: can't be read: {error.strerror}. "
            "Fix its permissions, or list it in .apkgignore."
        ) from error
    return [Path(name) for name in names]


def _walk(folder: Path, prefix: str, outer: _Rules) -> Iterator[str]:
    rules = {name: _read_rules(folder / name, prefix) + outer[name] for name in _IGNORE_FILES}
    for entry in list(os.scandir(folder)):
        path, name = Path(entry.path), prefix + entry.name
        if entry.is_dir(follow_symlinks=False):
            if not _is_ignored(name + "/", rules) and not (path / "pyvenv.cfg").exists():
                yield from _walk(path, name + "/", rules)
        elif _is_ignored(name, rules):
            continue
        elif entry.is_symlink() or (entry.is_file() and not _is_signing_key(path)):
            yield name


def _read_rules(path: Path, prefix: str) -> list[_Rule]:
    if not path.is_file():
        return []
    rules = []
    for number, line in enumerate(read_text(path, Findings(prefix + path.name)).split("\n"), 1):
        if path.name == ".apkgignore":
            # Accept `./data` and `data\raw`. In git they match nothing, so data would be packed.
            line = re.sub(r"^(!?)\./", r"\1/", re.sub(r"\\(?=\w)", "/", line))
        folders_only = line.rstrip().endswith("/")
        try:
            pattern = GitIgnoreSpecPattern(
                _comparable(line.rstrip()[:-1] if folders_only else line)
            )
        except (ValueError, re.error) as error:
            if path.name == ".gitignore":  # git itself skips such a line
                continue
            raise PackageError(
                f"{prefix}{path.name}:{number}: {line!r} is not a pattern. "
                "Write it as in .gitignore, like data/ or *.log."
            ) from error
        if pattern.regex:
            folder = _comparable(packed_name(prefix))
            rules.append(_Rule(folder, pattern.regex, bool(pattern.include), folders_only))
    return rules[::-1]


def _is_ignored(name: str, rules: _Rules) -> bool:
    if _NEVER_PACKED.match_file(name):
        return True
    name = _comparable(packed_name(name))
    matching = (rule for kind in _IGNORE_FILES for rule in rules[kind] if rule.matches(name))
    return next((rule.ignores for rule in matching), False)


def _comparable(text: str) -> str:
    """Normalises Unicode, because macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", text)


def _is_signing_key(path: Path) -> bool:
    if path.suffix != ".key":
        return False
    with path.open("rb") as file:
        return b"".join(file.read(64).split()).startswith(b"".join(_SIGNING_KEY_START))
