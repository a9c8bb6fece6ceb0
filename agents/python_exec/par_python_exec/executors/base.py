"""What the three executors have in common."""

import contextlib
import math
import resource
import secrets
from abc import ABC, abstractmethod
from pathlib import Path

from par_python_exec.executors.interpreter import Interpreter
from par_python_exec.folder import Folder
from par_python_exec.models import Isolation
from par_python_exec.program.child import Launch
from par_python_exec.program.kernel import MARK_LIMIT
from par_python_exec.settings import Settings
from par_python_exec.tiers import make_tiers
from par_worker import AgentInfo

PACKAGE = Path(__file__).resolve().parent.parent


class Executor(ABC):
    isolation: Isolation
    limits_resources = True
    runs_commands = True
    cannot_install: str | None = None
    """Why its sessions can't have environments of their own."""

    def __init__(self, settings: Settings, agent: AgentInfo) -> None:
        self.settings = settings
        self.agent = agent
        self.tiers = make_tiers(settings, agent.memory)
        self.restricted_imports = settings.restricted_imports

    @abstractmethod
    async def start(self, folder: Folder, environment: Path | None) -> Interpreter: ...

    def turn(
        self, interpreter: Interpreter, folder: Folder
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """A context manager that is entered for as long as a session's code runs."""
        return contextlib.nullcontext()

    def measure(self) -> None:  # noqa: B027
        """Updates the usage meters of the interpreters that don't report their own usage."""

    async def close(self) -> None:  # noqa: B027
        """Called once every session has ended."""

    def _launch(self, folder: Folder) -> Launch:
        ceiling = resource.getrlimit(MARK_LIMIT)[1]
        ceiling = 2**62 if ceiling == resource.RLIM_INFINITY else ceiling
        return Launch(
            mark=ceiling - 1 - secrets.randbelow(ceiling // 2),
            folder=folder.path,
            scratch=folder.scratch,
            environment=None,
            network=False,
            data_limit=max(tier.data_limit for tier in self.tiers.values()),
            file_size_limit=self.settings.max_file_size,
        )

    def _program_environment(self) -> dict[str, str]:
        threads = str(math.ceil(self.agent.cpu))
        return {
            "LANG": "C.UTF-8",
            "MALLOC_ARENA_MAX": "2",
            "OMP_NUM_THREADS": threads,
            "OPENBLAS_NUM_THREADS": threads,
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONPATH": str(PACKAGE.parent),
            "PYTHONUNBUFFERED": "1",
        }


def program_arguments(module: str) -> list[str]:
    """Python's arguments to run a module of `program`. It avoids -m, which imports far more."""
    return ["-P", "-c", f"from par_python_exec.program.{module} import main; main()"]
