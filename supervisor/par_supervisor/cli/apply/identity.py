"""What PAR knows a fleet file by, so that `--prune` removes only that file's agents."""

import re
import socket
import subprocess
from pathlib import Path

# The user and the port differ between a repository's ssh and https addresses.
_REMOTE = re.compile(r"(?:\w+://(?:[^/]*@)?([^/:]+)(?::\d*)?/|(?:[^/@]*@)?([^/:]+):(?!//))(.+)")


def identity(file: Path) -> str:
    """Its repository and its path there, which all clones share. Otherwise, its place on disk."""
    path = file.absolute().parent.resolve() / file.name
    if origin := _git(path.parent, "config", "--get", "remote.origin.url"):
        inside = _git(path.parent, "rev-parse", "--show-prefix") + path.name
        if remote := _REMOTE.fullmatch(origin):
            repository = remote[3].strip("/").removesuffix(".git")
            return f"{(remote[1] or remote[2]).lower()}/{repository}/{inside}"
        # A clone of a folder stands for that folder.
        top = Path(_git(path.parent, "rev-parse", "--show-toplevel"))
        path = (top / origin.removeprefix("file://").removesuffix("/.git")).resolve() / inside
    return f"{socket.gethostname()}:{path}"


def _git(folder: Path, *arguments: str) -> str:
    """Empty if it fails, or git is missing."""
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return done.stdout.decode(errors="replace").strip()
