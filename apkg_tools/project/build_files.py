"""Which of a package's files can decide what is installed, or can run in a build."""

from fnmatch import fnmatch
from pathlib import PurePosixPath

from apkg_tools.manifest import Manifest

_BUILD_FILES = (
    *("pyproject.toml", "setup.py", "setup.cfg", ".python-version"),
    *("requirements*.txt", "constraints*.txt", "*.lock", "pylock*.toml", "uv.toml"),
)
# Outside a project, these are the names of ordinary modules.
_BUILD_HOOKS = ("build.py", "*_build.py")


def is_used_in_a_build(name: str, manifest: Manifest) -> bool:
    """A `setup` can run any file, directly or through an import."""
    patterns = (*_BUILD_FILES, *(_BUILD_HOOKS if manifest.project else ()))
    file = PurePosixPath(name).name
    return bool(manifest.setup) or any(fnmatch(file, pattern) for pattern in patterns)
