"""Finds the programs that a package runs on the supervisor's PATH, such as a node from nvm."""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# A script may start one of these, though the command doesn't name it.
_RUNTIMES = ("node", "bun", "deno", "java", "dotnet", "ruby", "php", "perl")
_INSTALLED_FOLDERS = ("bin", "lib", "lib64", "libexec", "conf", "ssl/cert.pem", "ssl/openssl.cnf")
# Where Debian keeps the settings without which these runtimes don't start.
_RUNTIME_SETTINGS = ("/etc/java-*", "/etc/php", "/etc/perl")
_MOST_NAMES = 64


def find_programs(words: Sequence[str], private: Path) -> tuple[list[str], list[str]]:
    """The folders to put on a confined process's PATH, and the paths that it must be able to read.

    Only bare names are looked up, so a package chooses among what the operator put on PATH, and
    can't name a folder to be given. Nothing that holds `private` is granted.
    """
    named = [name for word in words for name in re.findall(r"(?<![\w./+-])[\w.+-]+", word)]
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    folders: list[str] = []
    readable = [found for pattern in _RUNTIME_SETTINGS for found in glob.glob(pattern)]
    for name in dict.fromkeys([*named[:_MOST_NAMES], *_RUNTIMES]):
        if program := shutil.which(name, path=path):
            folders.append(os.path.dirname(program))
            readable += _installation(Path(program).resolve())
    hidden = private.resolve()
    return (
        [folder for folder in dict.fromkeys(folders) if folder not in SYSTEM_PATH.split(":")],
        [each for each in dict.fromkeys(readable) if not hidden.is_relative_to(each)],
    )


def _installation(program: Path) -> Iterator[str]:
    """The program, and the libraries beside its `bin`, unless they are a user's own folders."""
    yield str(program)
    prefix, home = program.parent.parent, Path.home().resolve()
    if program.parent.name == "bin" and prefix not in (home, home / ".local"):
        inside = ((prefix / name).resolve() for name in _INSTALLED_FOLDERS)
        yield from (str(path) for path in inside if path.exists())
