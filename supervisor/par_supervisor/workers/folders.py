"""A worker's own folders. Those of a template's fork are within the template's."""

import asyncio
import contextlib
from dataclasses import dataclass
from pathlib import Path

from par_supervisor.core.data_folder import remove_tree
from par_supervisor.workers.worker import installs_folder

# What a template's folders end with. Each goes with the last folder within it.
TEMPLATES_SUFFIX = ".t"


@dataclass(frozen=True)
class Folders:
    temp: Path
    sockets: Path
    package: Path
    virtualenv: Path | None

    def remove_with(self, stack: contextlib.AsyncExitStack) -> None:
        """The package and the virtual environment too, if they are copies for this worker."""
        code = filter(None, (self.package, self.virtualenv))
        copies = [folder for folder in code if folder.parent.suffix == TEMPLATES_SUFFIX]
        stack.push_async_callback(
            remove_folders, self.temp, self.sockets, installs_folder(self.temp), *copies
        )


async def remove_folders(*folders: Path) -> None:
    def remove() -> None:
        for folder in folders:
            remove_tree(folder)
            if folder.parent.suffix == TEMPLATES_SUFFIX:
                with contextlib.suppress(OSError):
                    folder.parent.rmdir()

    await asyncio.to_thread(remove)
