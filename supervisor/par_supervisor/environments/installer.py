"""Fills virtual environments. Whatever must be built is built confined, and then copied in."""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from par_supervisor.core.data_folder import DataFolder, remove_tree
from par_supervisor.core.errors import StartFailed
from par_supervisor.environments.folders import link_files, scratch_folder, write_new
from par_supervisor.environments.python import Python
from par_supervisor.environments.resolver import CORRECT_THEM, is_from_git
from par_supervisor.environments.uv import Progress, Uv
from par_supervisor.system.jobs import JobResult
from par_supervisor.system.reaper import Reaper, compile_bytecode
from par_worker.sandbox.paths import own_packages

RUNTIME_FOLDER = "par-runtime"
_INSTALL = ("pip", "install", "--no-deps", "--no-sources", "--requirements", "pins.txt")


@dataclass
class Installer:
    uv: Uv
    reaper: Reaper
    data: DataFolder

    async def create(self, folder: Path, python: Python) -> None:
        """An empty one. Its scripts find Python beside them, so other folders can share them."""
        await asyncio.to_thread(remove_tree, folder)
        status, output = await self.uv.run(
            *("venv", "--quiet", "--relocatable", "--no-project", "--no-config"),
            *("--python", python.executable, str(folder)),
        )
        if status != 0:
            raise StartFailed("Its environment can't be made.", "install_failed", output)
        await asyncio.to_thread(remove_tree, python.site_packages(folder))  # uv's own start-up hook
        python.site_packages(folder).mkdir()

    async def install(
        self, pins: Sequence[str], folder: Path, python: Python, progress: Progress
    ) -> None:
        await self.create(folder, python)
        if pins and not await self._install_wheels(pins, folder, progress):
            progress("Wheels alone did not do. Installing again, confined, with builds")
            await self.create(folder, python)
            async with scratch_folder(self.data) as scratch:
                result = await self.build(pins, scratch, folder, python)
            if result.problem:
                raise StartFailed(
                    f"Its dependencies can't be installed: uv {result.problem}. {CORRECT_THEM}",
                    "install_failed",
                    result.output,
                )
        progress("Compiling bytecode")
        await self.compile(folder, python)

    async def _install_wheels(self, pins: Sequence[str], folder: Path, progress: Progress) -> bool:
        if any(map(is_from_git, pins)):
            return False
        (folder / "pins.txt").write_text("\n".join(pins))
        status, _ = await self.uv.run(
            *(*_INSTALL, "--no-build", "--no-compile-bytecode", "--python", str(folder)),
            cwd=folder,
            by_url=any("@" in pin for pin in pins),
            on_line=lambda line: progress(line.strip()) if "Downloading" in line else None,
        )
        return status == 0

    async def build(
        self,
        pins: Sequence[str],
        scratch: Path,
        target: Path,
        python: Python,
        sources: Sequence[Path] = (),
        variables: Mapping[str, str] | None = None,
    ) -> JobResult:
        """Install these confined, and add the result to `target`. It may write to `sources`."""
        built = scratch / "built"
        await self.create(built, python)
        (scratch / "pins.txt").write_text("\n".join(pins))
        result = await self.uv.run_confined(
            *(*_INSTALL, "--python", str(built)),
            scratch=scratch,
            read=python.readable,
            write=[built, *sources],
            extra_variables=variables,
        )
        if not result.problem:
            await asyncio.to_thread(link_files, built, target)
        return result

    async def compile(self, folder: Path, python: Python) -> None:
        # Not uv's --compile-bytecode: that starts the new environment, which runs its .pth files.
        await compile_bytecode(self.reaper, python.site_packages(folder), python.executable)

    async def add_runtime(self, folder: Path, python: Python) -> None:
        """Have it fall back on PAR's code, and on PAR's own Python on PAR's libraries too."""
        if python.is_own:
            paths = [path for path in sys.path if path.endswith("-packages")]
        else:
            # A worker starts in this one, so that no library's .pth file runs before confinement.
            runtime = folder / RUNTIME_FOLDER
            await self.create(runtime, python)
            for package in map(Path, own_packages()):
                (python.site_packages(runtime) / package.name).symlink_to(package)
                await compile_bytecode(self.reaper, package, python.executable)
            paths = [str(python.site_packages(runtime))]
        lines = "".join(f"import site; site.addsitedir({path!r})\n" for path in paths)
        write_new(python.site_packages(folder) / "zz-par-runtime.pth", lines.encode())
