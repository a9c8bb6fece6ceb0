"""How much memory and CPU time a session may use, within the agent's own limit."""

from dataclasses import dataclass

from par_python_exec.settings import MIB, Settings, TierName, TierSettings

WORKER_RESERVE = 256 * MIB
ORDER: tuple[TierName, ...] = ("small", "medium", "large")

_DEFAULTS = {"small": (256 * MIB, 30), "medium": (768 * MIB, 120), "large": (1536 * MIB, 600)}
# RLIMIT_DATA also counts what is reserved and never used, such as thread stacks and BLAS buffers.
_RESERVED_UNUSED = 1024 * MIB


@dataclass(frozen=True)
class Tier:
    name: TierName
    memory: int
    cpu_seconds: float

    @property
    def data_limit(self) -> int:
        return self.memory + _RESERVED_UNUSED


def memory_for_sessions(agent_memory: int) -> int:
    return max(agent_memory - WORKER_RESERVE, agent_memory // 2)


def make_tiers(settings: Settings, agent_memory: int) -> dict[TierName, Tier]:
    tiers = {}
    for name in ORDER:
        memory, cpu_seconds = _DEFAULTS[name]
        given = settings.tiers.get(name, TierSettings())
        memory = min(given.memory or memory, memory_for_sessions(agent_memory))
        tiers[name] = Tier(name, memory, given.cpu_seconds or cpu_seconds)
    return tiers
