"""Resolves and installs with uv. No code from a dependency runs here, unless builds are allowed."""

import os
import re
import sys
import venv
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from par_supervisor.core.errors import StartFailed
from par_supervisor.environments import runtime_libraries
from par_supervisor.system.reaper import Reaper, compile_bytecode
from par_wire.redaction import Redactor
from par_worker.sandbox.paths import site_packages

_CORRECT_THEM = "Correct `dependencies` or requirements.txt."
Progress = Callable[[str], None]

_PASSED_PREFIXES = ("UV_", "SSL_", "XDG_", "LC_")
_PASSED_NAMES = ("PATH", "HOME", "LANG", "TMPDIR", "NETRC", "LD_LIBRARY_PATH")
# uv doesn't read pip's settings, and operators expect their index to be used.
_FROM_PIP = {"PIP_INDEX_URL": "UV_DEFAULT_INDEX", "PIP_EXTRA_INDEX_URL": "UV_INDEX"}
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+@")
_SECRET_ENDINGS = ("_PASSWORD", "_USERNAME", "_TOKEN")
_WITHHELD = (
    "A list with a URL in it gets none of the passwords in the supervisor's variables. "
    "If the index needs one, put it in the supervisor's ~/.netrc."
)


class Installer:
    def __init__(self, reaper: Reaper, cache: Path, allow_source_builds: bool) -> None:
        self._reaper = reaper
        self._builds = [] if allow_source_builds else ["--no-build"]
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name in _PASSED_NAMES
            or name.startswith(_PASSED_PREFIXES)
            or name.lower().endswith("_proxy")
        }
        from_pip = {ours: os.environ[pip] for pip, ours in _FROM_PIP.items() if pip in os.environ}
        self._variables = {"UV_CACHE_DIR": str(cache), **from_pip, **inherited, "NO_COLOR": "1"}
        self._redactor = Redactor(
            value for name, value in inherited.items() if name.endswith(_SECRET_ENDINGS)
        )

    async def resolve(
        self, requirements: Sequence[str], earlier: Sequence[str], scratch: Path
    ) -> tuple[list[str], bool]:
        """The pinned set, and whether it needs other versions than the template has loaded."""
        for own_versions in (False, True):
            wanted = [*requirements, *(runtime_libraries.worker_ranges() if own_versions else ())]
            (scratch / "wanted.in").write_text("\n".join(wanted))
            pins = [] if own_versions else runtime_libraries.template_pins()
            (scratch / "loaded.txt").write_text("\n".join(pins))
            # uv keeps the versions that it finds in its output file, where they fit.
            (scratch / "resolved.txt").write_text("\n".join(_preferences(earlier)))
            status, problem = await self._uv(
                requirements,
                scratch,
                *("compile", "wanted.in", "--constraints", "loaded.txt", "-o", "resolved.txt"),
                *("--quiet", "--no-header", "--no-annotate", "--python", sys.executable),
            )
            if status == 0:
                return (scratch / "resolved.txt").read_text().splitlines(), own_versions
        needs = ", ".join(runtime_libraries.worker_ranges())
        message = f"Its dependencies can't be resolved. {_CORRECT_THEM}\n{problem}"
        if self._builds and re.search(r"wheel|no-build|source", problem):
            message += "\nPAR installs wheels only, unless it serves with --allow-source-builds."
        elif "conflict" in problem or " and " in problem:
            message += f"\nBesides the agent's own list, every worker needs: {needs}"
        raise StartFailed(message, "install_failed")

    async def install(self, pins: Sequence[str], folder: Path, progress: Progress) -> None:
        """Make a virtual environment of these pins that falls back on the runtime's libraries."""
        venv.EnvBuilder(symlinks=True).create(folder)
        (folder / "pins.txt").write_text("\n".join(pins))
        status, output = await self._uv(
            pins,
            folder,
            *("install", "--no-deps", "--requirements", "pins.txt", "--python", str(folder)),
            on_line=lambda line: progress(line.strip()) if "Downloading" in line else None,
        )
        if status != 0:
            raise StartFailed(
                f"Its dependencies can't be installed. {_CORRECT_THEM}\n{output}", "install_failed"
            )
        # Not uv's --compile-bytecode: that starts the new environment, which runs its .pth files.
        progress("Compiling bytecode")
        await compile_bytecode(self._reaper, site_packages(folder))
        runtime = [path for path in sys.path if path.endswith("-packages")]
        lines = [f"import site; site.addsitedir({path!r})\n" for path in runtime]
        link = site_packages(folder) / "zz-par-runtime.pth"
        link.write_text("".join(lines))

    async def _uv(
        self,
        requirements: Sequence[str],
        cwd: Path,
        *arguments: str,
        on_line: Progress = lambda line: None,
    ) -> tuple[int, str]:
        command = [find_uv_bin(), "pip", *arguments, *self._builds]
        # A wheel given by URL may itself need "x @ https://host/${NAME}", which uv would fill in.
        by_url = any("@" in requirement for requirement in requirements)
        variables = _without_credentials(self._variables) if by_url else self._variables
        status, output = await self._reaper.run(command, variables, cwd, on_line)
        if variables != self._variables:
            output += f"\n{_WITHHELD}"
        return status, self._redactor.text(_URL_CREDENTIALS.sub("", output.strip()))[-4000:]


def _without_credentials(variables: dict[str, str]) -> dict[str, str]:
    return {
        name: _URL_CREDENTIALS.sub("", value)
        for name, value in variables.items()
        if not name.endswith(_SECRET_ENDINGS)
    }


def pinned_name(pin: str) -> str:
    return canonicalize_name(re.split(r"[=@\s\[]", pin)[0])


def _preferences(earlier: Sequence[str]) -> list[str]:
    """What the agent ran on before, then what is installed already and so costs nothing."""
    installed = {n: f"{n}=={v}" for n, v in runtime_libraries.installed_versions().items()}
    return list((installed | {pinned_name(pin): pin for pin in earlier}).values())
