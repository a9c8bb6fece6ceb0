"""The two ways in which the supervisor runs uv.

`run` has the operator's settings, passwords and download cache. It is given only checked
requirements, and builds nothing. `run_confined` is for all that reads a project or builds one. It
is a job, with the operator's index, a cache of its own, and no password unless the operator agreed.
"""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from uv import find_uv_bin

from apkg_tools.manifest.network import Host
from par_supervisor.core.errors import StartFailed
from par_supervisor.system.jobs import Job, JobResult, Jobs
from par_supervisor.system.reaper import Reaper
from par_supervisor.system.registries import hosts_of
from par_wire.redaction import Redactor
from par_worker.sandbox import network_gap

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
# uv looks upward for a workspace and for settings. It stops at this, short of the host's files.
_END_OF_SEARCH = '[project]\nname = "par-scratch"\nversion = "0"\n[tool.uv]\n'


class Uv:
    def __init__(
        self,
        reaper: Reaper,
        jobs: Jobs,
        cache: Path,
        share_passwords: bool,
        index_hosts: Sequence[Host] | None = None,
    ) -> None:
        """With `index_hosts`, a build reaches only the index and those hosts."""
        self._index_hosts = index_hosts
        self.index_only = index_hosts is not None
        self._reaper = reaper
        self._jobs = jobs
        self._share_passwords = share_passwords
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name in _PASSED_NAMES
            or name.startswith(_PASSED_PREFIXES)
            or name.lower().endswith("_proxy")
        }
        from_pip = {ours: os.environ[pip] for pip, ours in _FROM_PIP.items() if pip in os.environ}
        self._variables = {"UV_CACHE_DIR": str(cache), **from_pip, **inherited, "NO_COLOR": "1"}
        self._netrc = os.environ.get("NETRC") or os.path.expanduser("~/.netrc")
        self._redactor = Redactor(
            value for name, value in inherited.items() if name.endswith(_SECRET_ENDINGS)
        )

    async def run(
        self,
        *arguments: str,
        variables: Mapping[str, str] | None = None,
        cwd: Path | str = "/",
        by_url: bool = False,
        on_line: Progress = lambda line: None,
    ) -> tuple[int, str]:
        """Its exit status and output. `by_url` says that a requirement names a URL."""
        given = self._variables | dict(variables or {})
        # A wheel given by URL may itself need "x @ https://host/${NAME}", which uv would fill in.
        passed = _without_credentials(given) if by_url else given
        status, output = await self._reaper.run([find_uv_bin(), *arguments], passed, cwd, on_line)
        return status, self._shown(output if passed == given else f"{output}\n{_WITHHELD}")

    async def run_command(
        self, command: Sequence[str], variables: Mapping[str, str] | None = None
    ) -> tuple[int, str]:
        """Run one of the operator's own programs, with the variables that uv gets."""
        return await self._reaper.run(command, self._variables | dict(variables or {}))

    async def run_confined(
        self,
        *arguments: str,
        scratch: Path,
        read: Sequence[str],
        write: Sequence[Path],
        offline: bool = False,
        extra_variables: Mapping[str, str] | None = None,
    ) -> JobResult:
        """Run in `scratch`, which it may read. No package's uv settings apply."""
        (scratch / "pyproject.toml").write_text(_END_OF_SEARCH)
        stays_offline = "1" if offline else self._variables.get("UV_OFFLINE", "0")
        variables = {"UV_NO_CONFIG": "1", "UV_OFFLINE": stays_offline}
        readable, flags, withheld = [find_uv_bin(), str(scratch), *read], [], False
        hosts, gap = None, None
        if offline:  # With an index named, uv would think a lock from any other out of date.
            names = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
            command = ["env", *(f"-u{name}" for name in names), find_uv_bin()]
        else:
            command, indexes = [find_uv_bin()], await self._indexes(scratch)
            readable += _local_folders(indexes)
            if self._index_hosts is not None:
                hosts = [*hosts_of(indexes), *self._index_hosts]
                gap = network_gap()
            if self._share_passwords:
                variables, secret_files = self._operators_settings()
                readable += secret_files
            else:
                flags = [_URL_CREDENTIALS.sub("", word) for word in indexes]
                own = _without_credentials(self._variables)
                withheld = flags != indexes or own != self._variables or os.path.exists(self._netrc)
        variables |= {"UV_PYTHON_DOWNLOADS": "never", **(extra_variables or {})}
        online = not (offline or gap)
        job = Job(
            [*command, *arguments, *flags], scratch, variables, readable, write, online, hosts
        )
        result = await self._jobs.run(job)
        output = self._shown(result.output)
        if gap:
            output += f"\nThis build had no network, as it can't be held to the index here. {gap}"
        elif withheld and hosts is not None:
            output += "\nThis build gets no password. Check that the index has a wheel of each."
        elif withheld:
            output += (
                "\nA build gets none of the supervisor's passwords. If the index or a git host "
                "needs one, serve with --allow-source-builds."
            )
        return JobResult(result.problem, output)

    async def _indexes(self, scratch: Path) -> list[str]:
        """The operator's indexes as flags, wherever they were set. uv itself works them out."""
        listing = scratch / "indexes.txt"
        status, output = await self.run(
            *("pip", "compile", os.devnull, "--quiet", "--no-header", "-o", listing.name),
            *("--emit-index-url", "--emit-find-links", "--python", sys.executable),
            cwd=scratch,
        )
        if status != 0:
            raise StartFailed("The supervisor's uv settings are wrong.", "install_failed", output)
        lines = listing.read_text().splitlines()
        listing.unlink()  # It holds passwords.
        flags = [word for line in lines if line.startswith("--") for word in line.split(" ", 1)]
        return flags if "--index-url" in flags else [*flags, "--no-index"]

    def _operators_settings(self) -> tuple[dict[str, str], list[str]]:
        """The variables and files with which uv and git sign in."""
        home = os.path.expanduser("~")
        config = os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
        variables = {
            name: value
            for name, value in self._variables.items()
            if (name.startswith("UV_") and name != "UV_CACHE_DIR")
            or name.lower().endswith("_proxy")
        }
        git = f"{home}/.gitconfig"
        variables |= {"NETRC": self._netrc, "XDG_CONFIG_HOME": config, "GIT_CONFIG_GLOBAL": git}
        files = [self._netrc, git, f"{config}/uv", f"{home}/.ssh", "/etc/uv", "/etc/ssh/ssh_config"]
        return variables, [*files, *filter(None, [variables.get("UV_CONFIG_FILE")])]

    def _shown(self, output: str) -> str:
        return self._redactor.text(_URL_CREDENTIALS.sub("", output.strip()))[-4000:]


def _local_folders(flags: list[str]) -> list[str]:
    places = [urlsplit(word) for word in flags if not word.startswith("--")]
    return [url2pathname(place.path) for place in places if place.scheme in ("", "file")]


def _without_credentials(variables: dict[str, str]) -> dict[str, str]:
    return {
        name: _URL_CREDENTIALS.sub("", value)
        for name, value in variables.items()
        if not name.endswith(_SECRET_ENDINGS)
    }
