"""What a project's files say about the environment that its tests need."""

import re
from collections.abc import Mapping

_DECLARATION = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)"
    r"|(tests/)?([\w-]+[-_])?requirements([-_/][\w.-]+)?\.txt"
)
_PACKAGING = re.compile(
    r"^\[(project|build-system|dependency-groups|tool\.poetry|metadata|options)\b", re.MULTILINE
)
# In the order that pytest looks for them, each with the heading of pytest's part.
_PYTEST_FILES = {
    "pytest.ini": "",
    "pyproject.toml": "[tool.pytest",
    "tox.ini": "[pytest]",
    "setup.cfg": "[tool:pytest]",
}


def declares_dependencies(files: Mapping[str, str]) -> bool:
    """Whether a file says what to install. One that only configures tools does not."""
    return any(
        _PACKAGING.search(text) if name.endswith((".toml", ".cfg")) else text.strip()
        for name, text in files.items()
        if _DECLARATION.fullmatch(name)
    )


def pytest_configuration(files: Mapping[str, str]) -> tuple[str, str] | None:
    """The name and text of the file that configures pytest."""
    for name, heading in _PYTEST_FILES.items():
        if name in files and heading in files[name]:
            return name, files[name]
    return None
